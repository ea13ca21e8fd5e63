"""One of several equal parts of a data set."""

import re
from typing import NamedTuple

from neurogauge.runtime.errors import InputError


class Shard(NamedTuple):
    number: int  # From 1.
    of: int

    def __str__(self) -> str:
        return f"{self.number}/{self.of}"


WHOLE = Shard(1, 1)


def parse_shard(text: str | None) -> Shard:
    if text is None:
        return WHOLE
    match = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", str(text))
    if match is None or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"--shard takes a part such as 1/4, counted from 1, not '{text}'.")
    return Shard(int(match[1]), int(match[2]))
