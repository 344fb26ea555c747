"""The files of the demo model. Written by `scripts/train_jev_demo.py`."""

from _pinrun.artifacts import Artifact

ARTIFACTS: tuple[Artifact, ...] = (
    Artifact(
        "config.json",
        942,
        "68b82bd99c7d710cdce76b8a16f11cb4b53e6cbd9223d7e9e4ac352ab9308896",
    ),
    Artifact(
        "model.safetensors",
        374760,
        "fcb952dcd1d1ecbfaa062c5dad46a78bded6c2eaa96ab7bdd68031910a552ff1",
    ),
    Artifact(
        "readout_config.json",
        603,
        "153dc5f70da1b00ba40157da8703f652a54dfc0484621ea10279dfcb5cb327b9",
    ),
    Artifact(
        "tokenizer.json",
        29080,
        "3ee8aa04214fb0e211834c0e5c922a59396052685e255853dd724df025b5d70e",
    ),
    Artifact(
        "manifest.json",
        603,
        "efea2484092d078c6efcc6fb7e93f4bb34b8e92e88432b59c0e5fdca6a07c5ba",
    ),
)
