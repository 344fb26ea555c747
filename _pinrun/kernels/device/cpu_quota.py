"""A container's CPU quota. Torch counts the host's cores, and so many threads get throttled."""

import math
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath


@cache
def cpu_quota(root: Path = Path("/")) -> int | None:
    """The cores' worth of time that this process's cgroups allow, rounded up; `None` for all."""
    try:
        lines = (root / "proc/self/cgroup").read_bytes().decode(errors="replace").splitlines()
    except OSError:
        return None
    quotas = []
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if not controllers:
            mount, names = "", ["cpu.max"]
        elif "cpu" in controllers.split(","):  # cgroup v1
            mount, names = "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        # Every ancestor's quota holds too, and a container may see its own group as the root.
        for group in (own := PurePosixPath(path.lstrip("/")), *own.parents):
            folder = root / "sys/fs/cgroup" / mount / group
            with suppress(OSError, ValueError):  # no quota is "max", or -1
                quota, period = " ".join((folder / name).read_text() for name in names).split()
                quotas.append(int(quota) / int(period))
    return min((math.ceil(cores) for cores in quotas if cores > 0), default=None)
