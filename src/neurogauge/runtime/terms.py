"""Options that take one thing or several, as objects or as `a,b` text."""

from collections.abc import Iterator
from types import UnionType
from typing import Any


def terms_of(given: Any, single: type | UnionType) -> Iterator[Any]:
    """Each object, and each name between commas. A `single` is one thing, not a list of them."""
    for entry in [given] if isinstance(given, (str, single)) else given:
        yield from filter(str.strip, entry.split(",")) if isinstance(entry, str) else [entry]
