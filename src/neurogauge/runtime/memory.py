"""Refuse work that cannot fit in memory, before it is allocated."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from neurogauge.runtime.errors import InputError


def free_memory() -> int:
    """Bytes of main memory that this process may still take. psutil knows nothing of containers."""
    return min([int(psutil.virtual_memory().available), *_room_in_cgroups()])


def _room_in_cgroups() -> Iterator[int]:
    """What is left under the limit of this process's control group, and of each above it."""
    own = {}
    with suppress(OSError, ValueError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            own.update(dict.fromkeys(controllers.split(","), path))
    for controller, limit, usage, prefix in (
        ("", "memory.max", "memory.current", ""),  # Version 2, whose limit may be "max".
        ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),  # Version 1.
    ):
        group = Path(own.get(controller, "").lstrip("/"))
        for level in (group, *group.parents):  # A container sees its own group as the root.
            folder = Path("/sys/fs/cgroup", controller, level)
            with suppress(OSError, ValueError):
                yield max(0, int((folder / limit).read_text()) - _used(folder, usage, prefix))


def _used(folder: Path, usage: str, prefix: str) -> int:
    """A group's memory, less the cache of files, which the kernel gives up when asked."""
    try:
        stat = (folder / "memory.stat").read_text()
        cache = re.findall(rf"^{prefix}(?:in)?active_file (\d+)$", stat, re.MULTILINE)
        return max(0, int((folder / usage).read_text()) - sum(map(int, cache)))
    except (OSError, ValueError):
        return 0


def require_memory(needed: int, what: str, cure: str, free: int | None = None) -> None:
    free = free_memory() if free is None else free
    if needed > free:
        raise InputError(
            f"{what} needs {in_units(needed)} of memory, and {in_units(free)} is free. {cure}"
        )


def in_units(size: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"
