"""One table, with one `columns`, is the same states to `annotate` and to `evaluate`."""

import pytest

import jevstyle
from jevstyle.testing import scripted


@pytest.mark.parametrize(
    ("text", "state", "states"),
    [
        ("#,body,late\n1,One,yes\n#2,# Two,no\n", "body", ["One", "# Two"]),
        ("# of it\tlate\nOne\tyes\n", "# of it", ["One"]),
        ("a;b;late\n1;;yes\n;007;no\n", ["a", "b"], ['{"a": 1}', '{"b": "007"}']),
        ('{"a": 1, "b": null, "late": true}\n', ["b", "a"], ['{"a": 1}']),
    ],
)
@pytest.mark.parametrize("task", [jevstyle.annotate, jevstyle.evaluate])
def test_the_states_of_a_file(task, text, state, states, tmp_path):
    seen = []
    model = scripted(lambda state, _: seen.append(state))
    (file := tmp_path / "table").write_text(text)
    task(model, file, questions={"late": "Is it late?"}, columns={"state": state})
    assert seen == states
