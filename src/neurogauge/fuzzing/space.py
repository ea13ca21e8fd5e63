"""The images around a seed that count as fair, and the ε-ball as the simplest such space."""

import math
from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor

from neurogauge.runtime.errors import InputError

_SLACK = 1e-3  # Of a grey level, so that 8/255 in floating point is eight of them.


class Space(ABC):
    """A point is a tensor between `low` and 1, and zero is the seed itself."""

    name: str

    @abstractmethod
    def low(self, image: torch.Size) -> Tensor:
        """The least that each coordinate may be, in the shape of a point."""

    @abstractmethod
    def render(self, seeds: Tensor, index: Tensor, points: Tensor) -> Tensor:
        """The 8-bit images, as floats, at `points` around the `seeds` at positions `index`."""

    @abstractmethod
    def describe(self, seed: Tensor, point: Tensor, image: Tensor) -> tuple[str, float]:
        """How one image was made, and the size of that change."""

    @abstractmethod
    def settings(self) -> dict[str, Any]: ...


class Ball(Space):
    """Each pixel may move by `eps`. A point is the change, as a share of that."""

    name = "linf"

    def __init__(self, eps: float) -> None:
        self.eps, self.levels = eps, math.floor(255 * eps + _SLACK)
        if eps > 1:
            raise InputError(
                f"--eps is in pixel units from 0 to 1, not {eps:g}. "
                f"For {eps:g} grey levels, write {eps:g}/255."
            )
        if not self.levels:
            raise InputError(f"No other 8-bit image lies within --eps {eps:g}. Give 1/255 or more.")

    def low(self, image: torch.Size) -> Tensor:
        return -torch.ones(image)

    def render(self, seeds: Tensor, index: Tensor, points: Tensor) -> Tensor:
        # Seeds need not be 8-bit themselves, so the bounds are rounded inwards.
        centre, reach = 255 * seeds, self.levels + _SLACK
        moved = (centre + self.levels * points).round()
        return moved.clamp((centre - reach).ceil(), (centre + reach).floor()).clamp(0, 255) / 255

    def describe(self, seed: Tensor, point: Tensor, image: Tensor) -> tuple[str, float]:
        levels = math.ceil(255 * float((image - seed).abs().max()) - 2 * _SLACK)
        return f"eps={levels}/255", levels / self.levels

    def settings(self) -> dict[str, Any]:
        return {"space": self.name, "eps": self.eps}
