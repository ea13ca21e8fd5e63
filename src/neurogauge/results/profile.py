"""What each neuron did on the training data."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from neurogauge.results import stored
from neurogauge.results.layout import Layout
from neurogauge.results.setup import Setup
from neurogauge.results.shown import Shown
from neurogauge.results.stored import Arrays
from neurogauge.results.tally import Tally
from neurogauge.runtime.files import StrPath


@dataclass(frozen=True, eq=False)
class Profile(Shown):
    """`low`, `high`, `mean` and the population `std` each hold one value for each neuron."""

    setup: Setup = field(repr=False)
    tally: Tally
    low: NDArray[np.float32] = field(repr=False)
    high: NDArray[np.float32] = field(repr=False)
    mean: NDArray[np.float64] = field(repr=False)
    std: NDArray[np.float64] = field(repr=False)
    margin: float  # The share of a bound by which rounding alone can pass it.
    classes: tuple[str, ...] | None  # Class names in the order of their numbers.
    learned: dict[str, Arrays] = field(repr=False)  # Criteria's own statistics.

    @property
    def layout(self) -> Layout:
        return self.setup.layout

    @property
    def inputs(self) -> int:
        return self.tally.inputs

    @property
    def neurons(self) -> int:
        return self.layout.neurons

    @property
    def constant(self) -> dict[str, int]:
        """For each layer, how many neurons had one value throughout."""
        same = self.low == self.high
        return {name: int(same[part].sum()) for name, part in self.layout.slices.items()}

    @property
    def digest(self) -> str:
        return stored.checksum(self._arrays())

    def to_dict(self) -> dict[str, Any]:
        result = self.setup.to_dict()
        constant = self.constant
        for layer, part in zip(result["layers"], self.layout.slices.values(), strict=True):
            layer["constant"] = constant[layer["name"]]
            layer["low"] = float(self.low[part].min())
            layer["high"] = float(self.high[part].max())
        return {
            **result,
            **self.tally.to_dict(),
            "constant": sum(constant.values()),
            "margin": self.margin,
            "classes": self.classes and list(self.classes),
            "learned": list(self.learned),
        }

    def save(self, path: StrPath) -> None:
        header = {
            **self.setup.to_dict(),
            "tally": self.tally.to_stored(),
            "margin": self.margin,
            "classes": self.classes,
            "learned": list(self.learned),
        }
        stored.write(path, "profile", header, self._arrays())

    @classmethod
    def load(cls, path: StrPath) -> Self:
        with stored.read(path, "profile") as (header, arrays):
            return cls(
                setup=Setup.from_dict(header),
                tally=Tally.from_stored(header["tally"]),
                low=arrays["low"],
                high=arrays["high"],
                mean=arrays["mean"],
                std=arrays["std"],
                margin=header["margin"],
                classes=header["classes"] and tuple(header["classes"]),
                learned=stored.unflatten("learned", header["learned"], arrays),
            )

    def _arrays(self) -> Arrays:
        own: Arrays = {"low": self.low, "high": self.high, "mean": self.mean, "std": self.std}
        return own | stored.flatten("learned", self.learned)


def as_profile(profile: Profile | StrPath) -> Profile:
    return profile if isinstance(profile, Profile) else Profile.load(profile)
