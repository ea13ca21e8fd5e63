"""What every reader provides."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image
from torch import Tensor

from neurogauge.results.setup import Setup

Indices = NDArray[np.int64]
Item = Path | Image | Tensor


@dataclass(frozen=True)
class Chunk:
    """Some inputs as they are stored: one stacked tensor, or items that may differ in size."""

    items: Tensor | list[Item]
    labels: Indices | None
    index: Indices


class Source(ABC):
    name: str
    size: int | None = None  # None until an iterable has been counted.
    labels: Indices | None = None  # Where they are known without reading the inputs.
    class_names: tuple[str, ...] | None = None  # If set, labels are positions in this.
    made_with: Setup | None = None  # For inputs that we made, and so are prepared already.

    @abstractmethod
    def read(self, picks: Indices | None, batch_size: int) -> Generator[Chunk]:
        """Yield the inputs at `picks`, which ascend, or all of them."""

    def strata(self) -> Indices:
        """Each input's class, or zeros, for stratified sampling. This may read all the data."""
        if self.labels is not None:
            return self.labels
        found = [
            np.zeros_like(chunk.index) if chunk.labels is None else chunk.labels
            for chunk in self.read(None, 64)
        ]
        return np.concatenate(found) if found else np.zeros(0, np.int64)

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
