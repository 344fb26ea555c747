from operator import length_hint

from bio2nl_runtime._pure.streams import replayed


def test_a_replay_starts_before_its_source_ends_and_later_ones_are_whole():
    source = iter(range(5))
    replays = replayed(source, 3)
    assert next(iter(next(replays))) == 0
    assert length_hint(source) == 4
    assert [list(replay) for replay in replays] == [[0, 1, 2, 3, 4]] * 2
