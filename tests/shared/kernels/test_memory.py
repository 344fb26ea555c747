import pytest

from _pinrun.kernels.native.memory import empty_activation, recycling


def test_pages_are_reused_only_when_every_view_of_it_is_gone():
    with recycling():
        first = empty_activation(512, 512).fill_(7)
        address, kept = first.data_ptr(), first[3:].numpy()
        del first
        second = empty_activation(512, 512).fill_(1)
        assert second.data_ptr() != address
        assert (kept == 7).all()
        del kept
        assert (empty_activation(500, 512) == 7).all()


def test_a_result_outlives_its_pass():
    with recycling():
        result = empty_activation(512, 512).fill_(7)
    with recycling():
        empty_activation(512, 512).fill_(1)
    assert (result == 7).all()


@pytest.mark.parametrize(
    ("megabytes", "other_first", "is_kept"),
    [(6, False, True), (6, True, False), (130, False, False)],
)
def test_the_next_pass_gets_a_few_pages_until_it_needs_others(megabytes, other_first, is_kept):
    with recycling():
        empty_activation(megabytes, 1 << 18)[0].fill_(7)
    with recycling():
        if other_first:
            empty_activation(megabytes + 2, 1 << 18)
        assert empty_activation(megabytes, 1 << 18)[0, 0] == (7 if is_kept else 0)
