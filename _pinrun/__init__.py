"""The private layer under `bio2nl_runtime`, `dnaexport` and `jevstyle`. Nothing here is API."""

from _pinrun.public import answer_to_old_names

__version__ = "0.2.0"

answer_to_old_names()
