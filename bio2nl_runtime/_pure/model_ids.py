"""The mix and the seeds that a classifier's id spells."""

import re

_BOTH_SEEDS = re.compile(r"(.*)-pt(\d+)-ft(\d+)")
_ONE_SEED = re.compile(r"(.+)[_/-]seed[_-]?(\d+)(/.*)?", re.IGNORECASE)


def mix_and_seeds(model_id: str) -> tuple[str, int, int] | None:
    """Of `MIX-ptN-ftN`; or of `MIX_seedN`, which is read as `MIX-pt0-ftN`."""
    if found := _BOTH_SEEDS.fullmatch(model_id):
        return found[1], int(found[2]), int(found[3])
    if found := _ONE_SEED.fullmatch(model_id):
        return found[1] + (found[3] or ""), 0, int(found[2])
    return None


def mix_of(model_id: str) -> str:
    """A model whose id spells no seed is a mix of its own."""
    return found[0] if (found := mix_and_seeds(model_id)) else model_id
