"""`Study`: many models on the same pairs, from a catalog or from folders, and in pickles."""

import pickle
import weakref

import pytest

from bio2nl_runtime import InputError, PairClassifier, PairLayout, Study, VerificationError
from bio2nl_runtime._network.heads import Network
from tests.bio2nl.folders import save
from tests.bio2nl.support import CASES, HELD_OUT, PAIRS, TINY, load, quiet, run
from tests.support import DATA

FEW = PAIRS[:3]


@pytest.fixture
def one_at_a_time(monkeypatch):
    """The networks that are built, each of which must find the earlier ones gone."""
    networks, build = [], Network.__init__

    def spy(network, *arguments):
        assert not any(earlier() for earlier in networks)
        build(network, *arguments)
        networks.append(weakref.ref(network))

    monkeypatch.setattr(Network, "__init__", spy)
    return networks


def test_a_study_reads_once_and_holds_one_model(one_at_a_time):
    margins = Study.from_pretrained("demo").margins(iter(FEW), both_orders=True)
    assert (len(one_at_a_time), len(margins)) == (4, 4)
    for name, array in margins.items():
        assert (array == PairClassifier.from_pretrained(name).margins(FEW, both_orders=True)).all()


@pytest.mark.parametrize("command", ["predict", "evaluate"])
@pytest.mark.slow
def test_the_commands_hold_one_model(command, one_at_a_time, tmp_path, capsys):
    (tmp_path / "few.csv").write_text("\n".join(HELD_OUT.read_text().splitlines()[:9]))
    status = run(capsys, command, "--model-id", "demo-EP-*", "--pairs", tmp_path / "few.csv")[0]
    assert (status, len(one_at_a_time)) == (0, 2)


def test_language_models_have_no_margins():
    with pytest.raises(InputError, match="is a language model"):
        Study.from_pretrained("demo-EP-pt?").margins(FEW)


@quiet
def test_a_study_of_folders(tmp_path):
    folders = [tmp_path / name for name in ("A-pt1-ft2", "x/best", "y/best")]
    for seed, folder in enumerate(folders):
        save(folder, seed=seed)
    layout = PairLayout.from_tokenizer(folders[0], max_length=30)
    study = pickle.loads(pickle.dumps(Study.from_directories(folders, layout=layout)))
    assert [(one.id, one.mix, one.pt_seed, one.ft_seed) for one in study.models] == [
        ("A-pt1-ft2", "A", 1, 2),
        *((str(folder), str(folder), 0, 0) for folder in folders[1:]),
    ]
    assert not hasattr(study, "catalog")
    alone = [PairClassifier.from_directory(folder, layout=layout) for folder in folders]
    found = [array.tolist() for array in study.margins(FEW).values()]
    assert found == [model.margins(FEW).tolist() for model in alone]

    with pytest.raises(VerificationError, match=r"model\.safetensors"):
        Study.from_directories(
            {"a": folders[0]}, layout=layout, artifacts={"a": alone[1].artifacts}
        )
    save(folders[2], seed=9)
    with pytest.raises(VerificationError, match=r"y/best/model\.safetensors"):
        study.margins(FEW)


@pytest.mark.parametrize("release", ["a063435", "v2"])
def test_pickled_studies_open_without_their_files_and_run_with_them(release, monkeypatch, hub):
    studies = pickle.loads((DATA / f"pickles/bio2nl-studies-{release}.pickle").read_bytes())
    assert [model.id for model in studies["disk"].models] == ["EP-pt0-ft0", "EP-pt0-ft1"]
    assert studies["disk"].catalog_sha256 == CASES["catalog_sha256"]
    assert repr(studies["demo"]) == "<Study of 4 models of bio2nl-demo-v1>"

    monkeypatch.chdir(TINY)
    hub.publish("dnagpt/bio2nl-models", "9fdd0794820ef4534b7f97fcd2c7a2893aba7a9d", TINY)
    monkeypatch.setattr(
        "bio2nl_runtime._files.catalog_files.PUBLISHED_SHA256", CASES["catalog_sha256"]
    )
    expected = load(model_id="EP-pt0-ft1").margins(FEW).tolist()
    for name in ("disk", "hub"):
        assert studies[name].margins(FEW)["EP-pt0-ft1"].tolist() == expected
    assert list(studies["demo"].margins(FEW)) == ["demo-EP-pt0-ft0", "demo-EP-pt1-ft0"]
