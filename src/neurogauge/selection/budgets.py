"""How many labels there are to spend."""

import re
from dataclasses import dataclass
from fractions import Fraction

from neurogauge.runtime.errors import InputError


@dataclass(frozen=True)
class Budget:
    amount: Fraction
    is_share: bool

    def of(self, pool_size: int) -> int:
        count = round(self.amount * pool_size) if self.is_share else int(self.amount)
        return max(1, min(count, pool_size))

    def __str__(self) -> str:
        return f"{float(100 * self.amount):g}%" if self.is_share else str(self.amount)


def parse_budget(given: str | float) -> Budget:
    """`500` is a count. `5%` and `0.05` are shares of the pool."""
    if match := re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*(%?)\s*", str(given)):
        amount = Fraction(match[1]) / (100 if match[2] else 1)
        is_share = bool(match[2]) or "." in match[1]
        # `1.0` could be one label or all of them.
        if amount > 0 and (not is_share or amount < 1 or (amount == 1 and match[2])):
            return Budget(amount, is_share)
    raise InputError(f"--budget takes a count such as 500 or a share such as 5%, not '{given}'.")
