from _pinrun.kernels.native.memory import floats, recycling


def test_pages_are_reused_only_when_every_view_of_it_is_gone():
    with recycling():
        first = floats(512, 512).fill_(7)
        address, kept = first.data_ptr(), first[3:].numpy()
        del first
        second = floats(512, 512).fill_(1)
        assert second.data_ptr() != address
        assert (kept == 7).all()
        del kept
        assert (floats(500, 512) == 7).all()


def test_a_result_outlives_its_pass():
    with recycling():
        result = floats(512, 512).fill_(7)
    with recycling():
        floats(512, 512).fill_(1)
    assert (result == 7).all()
