"""The private classes that a `Study` named in the pickles of release a063435.

Each comes back as a plain holder of its fields, which `Study.__setstate__` reads.
"""

from types import SimpleNamespace

from bio2nl_runtime._pure.catalog import ModelEntry as ModelEntry

Catalog = Claims = Download = Gpt2Config = Release = SimpleNamespace
