"""Refuse work that cannot fit in memory, before it is allocated."""

import os
import re
from contextlib import suppress
from pathlib import Path

from neurogauge.runtime.errors import InputError


def free_memory() -> int | None:
    """Bytes of main memory that this process may still take, where the system tells."""
    limits = []
    with suppress(OSError):
        if match := re.search(r"MemAvailable:\s+(\d+)", Path("/proc/meminfo").read_text()):
            limits.append(int(match[1]) * 1024)
    with suppress(OSError, ValueError):  # A container's limit; "max" where there is none.
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    with suppress(AttributeError, OSError, ValueError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    return min(limits, default=None)


def require_memory(needed: int, what: str, cure: str, free: int | None = None) -> None:
    free = free_memory() if free is None else free
    if free is not None and needed > free:
        raise InputError(
            f"{what} needs {in_units(needed)} of memory, and {in_units(free)} is free. {cure}"
        )


def in_units(size: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"
