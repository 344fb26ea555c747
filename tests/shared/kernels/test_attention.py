import numpy as np
import pytest
import torch

from _pinrun.kernels import attention


def twin(queries, keys, values, mask):
    queries, keys, values = (x.double().numpy() for x in (queries, keys, values))
    group = len(queries) // len(keys)
    scores = queries @ keys.repeat(group, 0).swapaxes(1, 2)
    if mask is not None:
        scores[..., -mask.shape[1] :] += mask.double().numpy()
    shares = np.exp(scores - scores.max(-1, keepdims=True))
    return shares / shares.sum(-1, keepdims=True) @ values.repeat(group, 0)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.03)])
@pytest.mark.parametrize("key_heads", [1, 2, 4])
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("limits", [[], ["_TINY_HEAD"], ["_TINY_HEAD", "_LARGE_HEAD"]])
def test_every_path_matches_float64(
    limits, causal, key_heads, dtype, tolerance, linear_kernel, monkeypatch
):
    for name in limits:
        monkeypatch.setattr(attention, name, 0)
    monkeypatch.setattr(attention, "_MOST_SCORES", 5 * 37)
    torch.manual_seed(0)
    queries = (torch.randn(13, 4, 16) / 4).to(dtype).transpose(0, 1)
    keys, values = torch.randn(37, 2, key_heads, 16).to(dtype).permute(1, 2, 0, 3)
    mask = torch.full((13, 13), -torch.inf, dtype=dtype).triu(1) if causal else None

    found = attention.attend(queries, keys, values, mask)
    assert found.dtype == dtype
    expected = twin(queries, keys, values, mask)
    np.testing.assert_allclose(found.double().numpy(), expected, tolerance, tolerance)
