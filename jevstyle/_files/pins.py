"""The published releases: their revisions, and the digests that their author has published.

The digests come from the author's mirrors. A weight file or the tokenizer is the same wherever it
lies, so it is pinned by digest. A small config may differ between a mirror and the revision, so
like any file without a published digest it is checked against that revision's manifest.
"""

import attrs

from _pinrun.files.artifacts import Artifact
from _pinrun.files.hub import Repository


@attrs.frozen
class Build:
    """One repository of a release, and those of its files whose digests are known."""

    repository: Repository
    artifacts: tuple[Artifact, ...]


def _build(name: str, revision: str, table: str, folders: tuple[str, ...] = ("",)) -> Build:
    """`table` has a path, a size and a digest for each file but the tokenizer."""
    words = table.split()
    files = map(Artifact, words[::3], map(int, words[1::3]), words[2::3])
    digest = "06b9509352d2af50381ab2247e083b80d32d5c0aba91c272ca9ff729b6a0e523"
    tokenizers = (Artifact(f"{folder}tokenizer.json", 19_989_325, digest) for folder in folders)
    return Build(Repository(f"chaoliangUNSW/Jev-Style-{name}", revision), (*files, *tokenizers))


_MLX_FOLDERS = ("bf16/", "8bit/")

RELEASES = {
    "0.8b-v3": {
        "torch": _build(
            "0.8B-Decision-v3",
            "b023d1f9c7858fbf01504577a3bfc349ea5c7385",
            """
            model.safetensors 1504827608
            0f8c861605dcdfb356a63e056baa2106e81042e8981e8d0d26fe50b34599541e
            """,
        ),
        "mlx": _build(
            "0.8B-Decision-v3-MLX", "7f14c9fa1491d168a7f70b16acf68baf9d4f7353", "", _MLX_FOLDERS
        ),
    },
    "2b-v3": {
        "torch": _build(
            "2B-Decision-v3",
            "5bad2d53ae04e832e2b30aa2a89bec76ec03deec",
            """
            model-00001-of-00002.safetensors 1999936744
            df592f869cb1232226d31491b783bfa9406ffb3c795eae44a3b7452e1044a8fb
            model-00002-of-00002.safetensors 1763755048
            c6ff77a32a8cf36767e51c1282bb345a873db6509847f6c75baadd8fb17eeb70
            """,
        ),
        "mlx": _build(
            "2B-Decision-v3-MLX",
            "11ce5d718e22412b38624bb863a1eee73c0a5934",
            """
            bf16/model.safetensors 3763691755
            00629c8d17ea115c21c3fc0d6ddc5d4aa02887343a8ff3b3cf79ab197624d574
            8bit/model.safetensors 2000043057
            184b4dda2f1285fe95a00a6271b364c861d370fbf913030f0259b2423f88a740
            bf16/macjev_norms_fp32.safetensors 420112
            a30e1a72d02598b405978c0eff08c3bfca3b523fa0b3d4b4c80d2a185e0b8081
            8bit/macjev_norms_fp32.safetensors 420112
            02f08c422228929c44dd84856678ea95d41401138aa56b1b771a654376d3e51c
            """,
            _MLX_FOLDERS,
        ),
    },
    "2b-v4": {
        "torch": _build(
            "2B-Decision-v4",
            "c9504148dae7f7a43d67a5782f12a015a4b4022c",
            """
            model-00001-of-00003.safetensors 1999936744
            05b29c40bc19ad741b0d7f9aafc220595dad7c87fc735e9bd3ae8d14cb83d909
            model-00002-of-00003.safetensors 1998904824
            fc286df6de47b67637a968f31f5f78948a125c06708f85ed4ac1491b99e9d494
            model-00003-of-00003.safetensors 427716600
            0ba7bf9c4224f44a2745f58f75634f3cebdf2432cbd0546f5ef97becd8ab5496
            """,
        ),
        "mlx": _build(
            "2B-Decision-v4-MLX",
            "a14bbe4dafb154f0b05884314c8e227b1c6a5cd6",
            """
            bf16/model.safetensors 3763691755
            98ac43638a2828c343ce7435b69ac69e242cc951a4b1f2cec308aa5399d8fbc4
            8bit/model.safetensors 2000043057
            651919720864806edb95329553dc351661c5ca488c77f7894ef85cecca9c31c1
            bf16/macjev_norms_fp32.safetensors 419991
            2e81a5b9136656bd66698eaf54f2f735cce4f8fb41074dc7a1f36799e010b9ba
            8bit/macjev_norms_fp32.safetensors 419991
            2e81a5b9136656bd66698eaf54f2f735cce4f8fb41074dc7a1f36799e010b9ba
            """,
            _MLX_FOLDERS,
        ),
    },
}

PUBLISHED = frozenset(
    artifact
    for builds in RELEASES.values()
    for build in builds.values()
    for artifact in build.artifacts
)
