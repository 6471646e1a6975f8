"""The limits that a container or a SLURM job sets through Linux's control groups, v1 or v2.

Neither shows in the affinity mask or in the machine's memory. A limit that is not set is infinite.
"""

import math
from pathlib import Path, PurePosixPath

_MEMBERSHIP = Path("/proc/self/cgroup")
_MOUNT = Path("/sys/fs/cgroup")


def cpu_quota() -> float:
    """How many cores' worth of time this process may use."""
    quota = math.inf
    for folder in _groups("cpu"):
        in_v1 = _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
        match _words(folder / "cpu.max") or in_v1:
            case [allowed, period] if allowed.isdigit():  # No limit is "max" or -1.
                quota = min(quota, int(allowed) / int(period))
    return quota


def memory_limit() -> float:
    """In bytes."""
    limit = math.inf
    for folder in _groups("memory"):
        match _words(folder / "memory.max") or _words(folder / "memory.limit_in_bytes"):
            case [allowed] if allowed.isdigit() and int(allowed) < 2**62:  # v1's none is near 2⁶³.
                limit = min(limit, int(allowed))
    return limit


def _groups(controller: str) -> list[Path]:
    """The folders of this process's group and of those above it, whose limits bind it too.

    A container may mount its own group as the top, and then the lower folders do not exist.
    """
    folders = []
    for line in _text(_MEMBERSHIP).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:  # v2 has one tree for all.
            top = _MOUNT
        elif controller in controllers.split(","):
            top = _MOUNT / controller
        else:
            continue
        group = PurePosixPath(path.lstrip("/"))
        folders += [top / level for level in (group, *group.parents)]
    return folders


def _words(path: Path) -> list[str]:
    return _text(path).split()


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
