import pytest
from packaging.tags import mac_platforms

from _pinrun.kernels.native.build import variants_for, wheel_platform


@pytest.mark.parametrize("machine", ["arm64", "x86_64"])
def test_a_macs_wheel_has_a_tag_that_installers_take(monkeypatch, machine):
    monkeypatch.setenv("_PYTHON_HOST_PLATFORM", "macosx-15.3-universal2")
    tag = wheel_platform(f"{machine}-apple-darwin24.3.0")
    assert tag.endswith(machine)
    assert tag in mac_platforms((14, 0), machine)


@pytest.mark.parametrize(
    ("target", "tag", "fastest"),
    [
        ("x86_64-w64-mingw32", "win_amd64", "avx512vnni"),
        ("x86_64-w64-windows-gnu", "win_amd64", "avx512vnni"),
        ("aarch64-w64-windows-gnu", "win_arm64", "dotprod"),
    ],
)
def test_a_build_follows_the_compilers_target(target, tag, fastest):
    assert (wheel_platform(target), variants_for(target)[0]) == (tag, fastest)
