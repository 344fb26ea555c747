"""`list`, `download` and `verify`: the commands that score nothing."""

from argparse import Namespace

from _pinrun.rows.output import write_document
from bio2nl_runtime._api.download import download
from bio2nl_runtime._cli.arguments import names_many
from bio2nl_runtime._cli.models import choose_any, open_release
from bio2nl_runtime._files.catalog_files import PUBLISHED

_RELEASES = f"""\
EP-*, ES-*, EE-*  36 models of 440 MB each, from {PUBLISHED.name} at {PUBLISHED.revision[:7]}
demo              8 toy models, which come with pinrun"""


def list_models(arguments: Namespace) -> int:
    names = arguments.model_id or ["*"]
    models = {one.id: one for name in names for one in open_release(arguments, name).select(name)}
    width = max(map(len, models))
    for model in models.values():
        print(f"{model.id:<{width}}  {model.kind:<17}  {model.checkpoint.bytes / 1e6:.1f} MB")
    return 0


def download_models(arguments: Namespace) -> int:
    folders = (download(name, offline=arguments.offline) for name in arguments.model_id or ())
    print("\n".join(map(str, dict.fromkeys(folders))) or _RELEASES)
    return 0


def verify(arguments: Namespace) -> int:
    reports = [model.heading(model.load(arguments)) for model in choose_any(arguments)]
    write_document(reports if names_many(arguments) else reports[0], None)
    return 0
