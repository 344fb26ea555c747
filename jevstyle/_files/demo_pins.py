"""The files of the demo model. Written by `scripts/train_jev_demo.py`."""

from _pinrun.files.artifacts import Artifact

ARTIFACTS: tuple[Artifact, ...] = (
    Artifact(
        "config.json",
        942,
        "68b82bd99c7d710cdce76b8a16f11cb4b53e6cbd9223d7e9e4ac352ab9308896",
    ),
    Artifact(
        "model.safetensors",
        374760,
        "7fda389ef867d35071f3e2436f189b0ed15ad12264b81702f979efa8e18818e1",
    ),
    Artifact(
        "readout_config.json",
        603,
        "b9e6ce949d154afbd28293d0f9cf65dc92bc263c864038a0b7bd543116edf47e",
    ),
    Artifact(
        "tokenizer.json",
        29116,
        "e2dce1307cbff2c75ed618e785f5b56527b943135b8978e33d71c15edde861d5",
    ),
    Artifact(
        "manifest.json",
        603,
        "04d67f31926e97814f8cdcb2593f2bea8cc2f22548e8c47cc5e4c120bd14b716",
    ),
)
