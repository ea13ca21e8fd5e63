"""A threshold, and whether a result met it."""

from dataclasses import dataclass
from typing import Any, Self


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
        return {
            "measure": self.measure,
            "least": self.least,
            "value": self.value,
            "is_share": self.is_share,
            "passed": self.passed,
        }

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        return cls(stored["measure"], stored["least"], stored["value"], stored["is_share"])
