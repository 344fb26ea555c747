"""The operations as their papers write them, in float64, a sequence at a time."""

import numpy as np
import scipy.linalg
import scipy.special

ACTIVATIONS = {
    "none": lambda y: y,
    "gelu_tanh": lambda y: y / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (y + 0.044715 * y**3))),
    "gelu": lambda y: y * scipy.special.ndtr(y),
    "relu": lambda y: np.maximum(y, 0),
    "silu": lambda y: y * scipy.special.expit(y),
    "sigmoid": scipy.special.expit,
}


def wide(tensor):
    return tensor.double().numpy()


def rotate(x):
    blocks = np.split(x, range(256, x.shape[1], 256), 1)
    return np.concatenate([_hadamard(block) for block in blocks], 1)


def _hadamard(x):
    size, signs, partner = np.gcd(x.shape[1], 256), [1], [1]
    while len(signs) < 256:  # the coefficients of Shapiro's polynomials
        signs, partner = signs + partner, signs + [-sign for sign in partner]
    x = x * signs[: x.shape[1]]
    return (x.reshape(-1, size) @ scipy.linalg.hadamard(size) / size**0.5).reshape(x.shape)


def sequences(groups):
    """For each run: its group, the rows of the past and of the prefix before it, and its own."""
    row, end, rows_of = 0, 0, {}
    for block in dict.fromkeys(block for group in groups for block in group.past):
        rows_of[block] = range(end, end := end + block.length)
    for number, group in enumerate(groups):
        past, prefix = [each for block in group.past for each in rows_of[block]], []
        for index, run in enumerate([group.prefix, *group.suffixes]):
            own = list(range(row, row := row + len(run.tokens)))
            yield number, run, past, prefix, own
            prefix = prefix if index else own


def attend(groups, queries, own, pasts, *, causal):
    """`own` and `pasts` are [rows, 2, key heads, size]: keys, then values."""
    mixed = np.zeros_like(queries)
    for _, _, past, prefix, rows in sequences(groups):
        for place, row in enumerate(rows):
            seen = np.concatenate(
                [pasts[past], own[prefix + rows[: place + 1 if causal else None]]]
            )
            keys, values = seen.repeat(queries.shape[1] // seen.shape[2], 2).swapaxes(0, 1)
            shares = scipy.special.softmax(np.einsum("hd,khd->hk", queries[row], keys), 1)
            mixed[row] = np.einsum("hk,khd->hd", shares, values)
    return mixed


def delta(groups, taps, scale, key_heads, inputs, gates, log_decay, strength, recent, states):
    """The outputs; and each group's last inputs and state after its prefix."""
    outputs, ends = np.zeros_like(gates), {}
    _, heads, size, _ = states.shape
    for group, _, _, _, rows in sequences(groups):
        window, state = ends.get(group, (recent[group], states[group]))
        for row in rows:
            window = np.concatenate([window, inputs[row : row + 1]])
            mixed, window = ACTIVATIONS["silu"]((window * taps).sum(0)), window[1:]
            pairs = mixed[: 2 * key_heads * size].reshape(2, key_heads, size)
            pairs = pairs / np.sqrt((pairs**2).sum(2, keepdims=True) + 1e-6)
            q, k = pairs.repeat(heads // key_heads, 1)
            v = mixed[2 * key_heads * size :].reshape(heads, -1)
            state = state * np.exp(log_decay[row])[:, None, None]
            write = strength[row, :, None] * (v - np.einsum("hk,hkv->hv", k, state))
            state = state + np.einsum("hk,hv->hkv", k, write)
            read = np.einsum("hk,hkv->hv", q / size**0.5, state)
            normed = scale * read / np.sqrt((read**2).mean(1, keepdims=True) + 1e-3)
            outputs[row] = normed.ravel() * gates[row]
        ends.setdefault(group, (window, state))
    return outputs, *map(np.stack, zip(*ends.values(), strict=True))
