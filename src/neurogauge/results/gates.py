"""A threshold, and whether a result met it."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Verdict:
    measure: str
    least: float
    value: float
    is_share: bool

    @property
    def passed(self) -> bool:
        return self.value >= self.least

    def to_dict(self) -> dict[str, Any]:
        fields = {"measure": self.measure, "least": self.least, "value": self.value}
        return {**fields, "passed": self.passed}
