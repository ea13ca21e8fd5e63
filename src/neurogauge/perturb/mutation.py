"""The protocol that every family of mutations follows."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from neurogauge.data.random_keys import mix, uniform
from neurogauge.runtime.errors import InputError

Fill = float | str  # A grey level, "border" or "reflect".


@dataclass(frozen=True)
class Draw:
    """The random part of one mutation of each image in a batch."""

    amount: Tensor  # (N, parameters, 1, 1), so that it broadcasts over images.
    unit: str
    fill: Fill
    key: Tensor

    def uniform(self, *shape: int, stream: int = 0) -> Tensor:
        """(N, *shape) in [0, 1). The same for an input in any batch; each `stream` differs."""
        return uniform(mix(self.key + stream), *shape)

    def normal(self, *shape: int, stream: int = 0) -> Tensor:
        centred = 2 * self.uniform(*shape, stream=stream) - 1 + 2**-24  # Never ±1.
        return math.sqrt(2) * centred.erfinv()

    def in_pixels(self, sides: tuple[int, ...]) -> Tensor:
        """The amount as (N, len(sides)) lengths, whether it was given in pixels or per cent."""
        amount = self.amount.flatten(1).expand(-1, len(sides))
        return amount * amount.new_tensor(sides) / 100 if self.unit == "%" else amount


@dataclass(frozen=True)
class Mutation:
    """A family of changes that keep an image's label.

    `apply(x, draw)` changes a batch (N, C, H, W) by `draw.amount`, which is uniform in
    [`low`, `high`] at severity 1 and `identity` at severity 0. The result is clipped to [0, 1].
    """

    name: str
    apply: Callable[[Tensor, Draw], Tensor]
    low: float
    high: float
    identity: float = 0
    unit: str = ""
    signed: bool = False  # Each amount gets a random sign.
    parameters: int = 1
    limits: tuple[float, float] = (-math.inf, math.inf)  # The amounts that mean anything.

    def __post_init__(self) -> None:
        least, most = self.limits
        if not (least <= self.low <= self.high <= most and math.isfinite(self.low + self.high)):
            raise InputError(
                f"The range of {self.name} must rise, and lie between {least:g} and {most:g}, "
                f"but it is {self.low:g}:{self.high:g}."
                + " Its sign is drawn at random."
                * self.signed
            )

    def __str__(self) -> str:
        return f"{self.name}={self.low:g}:{self.high:g}{self.unit}"

    def draw(self, key: Tensor, severity: float, fill: Fill) -> Draw:
        size, sign = uniform(key, 2, self.parameters, 1, 1).unbind(1)
        full = self.low + size * (self.high - self.low)
        amount = (self.identity + severity * (full - self.identity)).clamp(*self.limits)
        if self.signed:
            amount = torch.where(sign < 0.5, -amount, amount)
        return Draw(amount, self.unit, fill, key)
