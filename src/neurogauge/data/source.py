"""What every reader provides."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image
from torch import Tensor

from neurogauge.results.setup import Scaling, Setup

Indices = NDArray[np.int64]
Labels = NDArray[Any]  # Class numbers (N,), or other numbers (N, K).


class Encoded(NamedTuple):
    """An image file's bytes, from inside an archive or a table."""

    name: str
    content: bytes


Item = Path | Encoded | Image | Tensor | str


@dataclass(frozen=True)
class Chunk:
    """Some inputs as they are stored: one stacked tensor, or items that may differ in size."""

    items: Tensor | list[Item]
    labels: Labels | None
    index: Indices


class Source(ABC):
    name: str
    size: int | None = None  # None until an iterable has been counted.
    labels: Labels | None = None  # Where they are known without reading the inputs.
    class_names: tuple[str, ...] | None = None  # If set, labels are positions in this.
    stated_classes: tuple[str, ...] | None = None  # The names of numbered classes, to show.
    columns: tuple[str, ...] | None = None  # The names of a table's features.
    made_with: Setup | None = None  # For inputs that we made, and so are prepared already.
    normalisation: Scaling | None = None  # What its pixels need, unless the model has its own.
    as_fed: bool = False  # For tensors that a network is known to take as they are.
    decodes: bool = False  # Whether items are image files, worth decoding ahead of the model.
    latest_labels: Labels | None = None  # Of the last chunk read, where they come with the inputs.

    @abstractmethod
    def read(self, picks: Indices | None, batch_size: int) -> Generator[Chunk]:
        """Yield the inputs at `picks`, which ascend, or all of them."""

    def arrange(self, columns: Sequence[str]) -> None:  # noqa: B027
        """Put the features in this order, if this is a table with just these columns."""

    def strata(self) -> Indices:
        """Each input's class, or zeros, for stratified sampling. This may read all the data."""
        known = [self.labels] if self.labels is not None else None
        found = known or [
            np.zeros_like(chunk.index) if chunk.labels is None else chunk.labels
            for chunk in self.read(None, 64)
        ]
        if not found or any(labels.ndim > 1 for labels in found):
            return np.zeros(sum(map(len, found)), np.int64)
        return np.concatenate(found)

    def path(self, index: int) -> str | None:
        """The input's own file, if it has one."""
        return None

    def describe(self, index: int) -> str:
        path = self.path(index)
        return f"input {index} of {self.name}" if path is None else f"input {index} ({path})"

    def batched(self, picks: Indices | None, batch_size: int) -> Iterator[Indices]:
        if picks is None:
            assert self.size is not None
            picks = np.arange(self.size)
        return (picks[start : start + batch_size] for start in range(0, len(picks), batch_size))
