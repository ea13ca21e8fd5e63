"""A share that was measured on a sample."""

import math
from dataclasses import dataclass
from typing import Any

Z95 = 1.959964


@dataclass(frozen=True)
class Share:
    count: int
    samples: int

    @property
    def value(self) -> float | None:
        return self.count / self.samples if self.samples else None

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval, which stays sound for few samples and at 0 or 1."""
        if not self.samples:
            return 0.0, 1.0
        centre = self.count + Z95**2 / 2
        reach = Z95 * math.sqrt(self.count * (1 - self.count / self.samples) + Z95**2 / 4)
        low, high = ((centre + sign * reach) / (self.samples + Z95**2) for sign in (-1, 1))
        return 0.0 if self.count == 0 else low, 1.0 if self.count == self.samples else high

    def as_fields(self, name: str) -> dict[str, Any]:
        """`name`, `name_samples` and `name_interval`, for a result's JSON."""
        return {
            name: self.value,
            f"{name}_samples": self.samples,
            f"{name}_interval": list(self.interval) if self.samples else None,
        }


UNMEASURED = Share(0, 0)
