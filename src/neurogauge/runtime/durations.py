"""Lengths of time, as `--time` takes them."""

import re

from neurogauge.runtime.errors import InputError

Duration = float | str
_SECONDS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}


def parse_duration(given: Duration) -> float:
    match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*([a-z]*)\s*", str(given).lower())
    if match is None or match[2] not in _SECONDS or not float(match[1]):
        raise InputError(f"--time takes seconds, or a length such as 90s, 5m or 1h, not '{given}'.")
    return float(match[1]) * _SECONDS[match[2]]
