"""The private layer under `bio2nl_runtime`, `dnaexport` and `jevstyle`. Nothing here is API."""
