"""The protocol that every criterion follows, ours and the user's alike."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from neurogauge.engine.neurons import Activations, Reduction
from neurogauge.results.formats.container import Arrays
from neurogauge.results.layout import Layout
from neurogauge.results.profile import Profile
from neurogauge.results.score import Score
from neurogauge.runtime.errors import InputError

State = dict[str, Tensor]


@dataclass(frozen=True)
class Training:
    """The profile, as a criterion sees it: tensors with one value for each neuron. Read only."""

    inputs: int
    low: Tensor
    high: Tensor
    mean: Tensor
    std: Tensor
    margin: float
    learned: State  # What this criterion's `learn` gathered.

    @classmethod
    def of(cls, profile: Profile, criterion: "Criterion", device: torch.device) -> "Training":
        names = ("low", "high", "mean", "std")
        low, high, mean, std = to_state({n: getattr(profile, n) for n in names}, device).values()
        learned = to_state(profile.learned.get(criterion.learns_as, {}), device)
        return cls(profile.inputs, low, high, mean, std, profile.margin, learned)


@dataclass(frozen=True)
class Context:
    """What a criterion is told before its first batch."""

    layout: Layout
    device: torch.device
    profile: Training | None

    @property
    def training(self) -> Training:
        if self.profile is None:
            raise InputError(
                "A criterion needs the training data's statistics. Give --train or --profile."
            )
        return self.profile


class Criterion(ABC):
    """A measure of a test suite, kept as tensors that can be merged.

    Each suite gets its own shallow copy, so `start` may keep what `update` needs on `self`.
    `merge` and `result` also run on stored state, without `start`, and must not rely on it.
    """

    name: str
    # For each key of the state, and of what is learned, how two of its tensors become one.
    merges: ClassVar[Mapping[str, Callable[[Tensor, Tensor], Tensor]]] = {}
    # Further summaries of each layer's whole tensor, found in `batch.reduced`.
    reductions: ClassVar[tuple[Reduction, ...]] = ()
    needs_profile: ClassVar[bool] = False
    needs_features: ClassVar[bool] = False  # To be found in `batch.features`.

    def learn(self, batch: Activations) -> State:
        """Statistics of one batch of training data. They are merged, and kept in the profile."""
        return {}

    def conclude(self, learned: State) -> State:
        """What the profile keeps, once all is learned. It runs again after profiles are merged."""
        return learned

    @abstractmethod
    def start(self, context: Context) -> State:
        """The state of an empty suite."""

    @abstractmethod
    def update(self, state: State, batch: Activations) -> None:
        """Add a batch of the suite to `state`, in place."""

    def merge(self, one: State, other: State) -> State:
        """The state of two parts together. Neither argument may be changed."""
        if undeclared := one.keys() - self.merges.keys():
            raise InputError(
                f"The criterion {self.name} does not say how to merge '{min(undeclared)}'. "
                "Add it to `merges`, with a function such as torch.add or torch.logical_or."
            )
        return {key: self.merges[key](one[key], other[key]) for key in one}

    @abstractmethod
    def result(self, state: State, layout: Layout) -> Score: ...

    def hits(self, batch: Activations) -> Tensor:
        """What each input covers on its own, after `start`. Only greedy selection needs it.

        Either (inputs, items) of booleans, or (inputs, neurons) of section numbers, -1 for none.
        """
        raise NotImplementedError

    def state_bytes(self, layout: Layout) -> int:
        """The size of the state, where it can be large, so that it is refused in time."""
        return 0

    @property
    def learns(self) -> bool:
        return type(self).learn is not Criterion.learn

    @property
    def learns_as(self) -> str:
        """The name of its statistics in a profile. Criteria that learn alike may share one."""
        return self.name


def to_arrays(state: State) -> Arrays:
    return {
        key: (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).detach().cpu().numpy()
        for key, tensor in state.items()
    }


def to_state(arrays: Arrays, device: torch.device | str = "cpu") -> State:
    return {
        key: torch.from_numpy(np.require(array, requirements="W")).to(device)
        for key, array in arrays.items()
    }


def with_parameter(family: str, parameter: float) -> str:
    """`nbc@0`, `nbc@0.5`: one spelling for each value."""
    return f"{family}@{int(parameter) if parameter == int(parameter) else parameter}"
