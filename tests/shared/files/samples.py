"""Files that several tests use."""

from _pinrun.files.artifacts import Artifact

# The digest of "abc" is the first example of FIPS 180.
ABC = Artifact("abc", 3, "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad")

LFS_POINTER = (
    f"version https://git-lfs.github.com/spec/v1\noid sha256:{ABC.sha256}\nsize 3\n".encode()
)
