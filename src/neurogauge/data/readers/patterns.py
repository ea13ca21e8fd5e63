"""The files of a data set that comes in shards."""

import glob
import re
from pathlib import Path

from neurogauge.runtime.errors import InputError
from neurogauge.runtime.files import existing_file

_RANGE = re.compile(r"\{(\d{1,6})\.\.(\d{1,6})\}")
_INDEXES = (".index", ".idx")  # Of offsets, which loaders keep beside tar shards.


def expand(pattern: str) -> list[Path]:
    """The files of `train-{000..146}.tar` or `train-*.parquet`; none if it is no pattern."""
    if match := _RANGE.search(pattern):
        start, end = pattern[: match.start()], pattern[match.end() :]
        numbers = range(int(match[1]), int(match[2]) + 1)
        return [existing_file(f"{start}{n:0{len(match[1])}}{end}") for n in numbers]
    if not any(char in pattern for char in "*?"):
        return []
    if not (files := sorted(glob.glob(pattern))):  # noqa: PTH207
        raise InputError(f"No file matches {pattern}. Check the path.")
    shards = [file for file in files if not file.endswith(_INDEXES)]
    return list(map(existing_file, shards or files))
