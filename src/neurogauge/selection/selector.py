"""The protocol that every method of selection follows."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from neurogauge.data.side_inputs import SideInputs, side_rows
from neurogauge.data.source import Indices
from neurogauge.engine.neurons import Activations, Reduction
from neurogauge.models.execution.observed_model import ObservedModel
from neurogauge.selection.reference import Reference


@dataclass(frozen=True)
class Candidates:
    """A batch of the pool. It holds no labels, whether or not the pool has them."""

    x: Tensor
    activations: Activations
    originals: Tensor | None  # Each input's clean original, if the method needs them.
    runner: ObservedModel
    side: SideInputs = field(default_factory=dict)

    def logits(self, x: Tensor, rows: Tensor | slice = slice(None)) -> Tensor:
        """Run the model on further inputs, such as mutations of these.

        For a model with side inputs, `rows` says which of the batch they were made from.
        """
        return self.runner.forward(x, side=side_rows(self.side, rows))


class Ranking(NamedTuple):
    order: Indices  # Rows of the pool, best first.
    scores: NDArray[np.float64]  # One for each row, in the pool's order.


class Selector(ABC):
    """Scores a pool batch by batch, then puts it in order. Each run gets its own shallow copy."""

    name: str
    # Any of "train", "profile", "originals", "images", "classes" and "layers".
    needs: tuple[str, ...] = ()
    reductions: tuple[Reduction, ...] = ()
    reads_features: bool = False  # `activations.features`, where the model has them.
    divisible: bool = False  # `score` keeps no state, so processes can share the pool.
    notes: tuple[str, ...] = ()  # What the reader of a result should know.

    def prepare(self, reference: Reference) -> None:  # noqa: B027
        """Learn from the training and validation data, before the pool is read."""

    @abstractmethod
    def score(self, batch: Candidates) -> Tensor:
        """(inputs,), highest first; or (inputs, n), where later columns settle ties."""

    def rank(self, scores: NDArray[np.float64], budget: int) -> Ranking:
        """Order the whole pool from its (inputs, n) scores. The earlier input wins a full tie."""
        return Ranking(np.lexsort(-scores.T[::-1]), scores[:, 0])
