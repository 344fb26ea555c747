from bio2nl_runtime._files.spool import spooled


def test_passes_are_whole_even_when_nested():
    with spooled(iter("ab")) as again:
        assert [x + y for x in again() for y in again()] == ["aa", "ab", "ba", "bb"]
