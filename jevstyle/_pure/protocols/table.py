"""The protocols by name, and telling which one a model follows."""

from _pinrun.errors import InputError
from jevstyle._pure.protocols.base import DecisionProtocol, ModelFiles, ProtocolName
from jevstyle._pure.protocols.chat import Chat
from jevstyle._pure.protocols.d3 import D3
from jevstyle._pure.protocols.decider import Decider
from jevstyle._pure.protocols.h2o import H2O
from jevstyle._pure.protocols.jev_style import JevStyle
from jevstyle._pure.protocols.onejev import OneJev

PROTOCOLS: dict[ProtocolName, type[DecisionProtocol]] = {
    protocol.name: protocol for protocol in (JevStyle, OneJev, H2O, D3, Decider, Chat)
}


def detect(files: ModelFiles, repository: str | None) -> type[DecisionProtocol]:
    """The protocol that the files name; else `chat`, unless the model could be a fine-tune."""
    name = (repository or "").lower()
    found = [protocol for protocol in PROTOCOLS.values() if name in protocol.repositories]
    found = found or [protocol for protocol in PROTOCOLS.values() if protocol.recognises(files)]
    if len(found) == 1:
        return found[0]
    config = files.name_of("config.json")
    if found:
        names = " and ".join(repr(protocol.name) for protocol in found)
        raise InputError(f"the files beside {config} fit {names}; choose with protocol=")
    # Decision models are fine-tunes of Qwen3.5 that keep its chat template.
    is_qwen35 = files.fields("config.json").text("model_type").startswith("qwen3_5")
    if is_qwen35 and not name.startswith("qwen/"):
        raise InputError(
            f"{config} is of a Qwen3.5, and no file beside it says which prompt it was trained on. "
            f"Name its protocol with protocol= or --protocol: {', '.join(PROTOCOLS)}. The stock "
            "model's is chat, and a Jev-Style release needs its readout_config.json"
        )
    return Chat
