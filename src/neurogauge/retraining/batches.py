"""Shuffled training batches from data that may be large, and readable only forwards."""

import math

import numpy as np
import torch

from neurogauge.data.random_keys import keys
from neurogauge.data.source import Indices
from neurogauge.data.stream import Batch
from neurogauge.engine.loop import EvaluationLoop
from neurogauge.perturb.pixels import require_pixels
from neurogauge.runtime.errors import InputError

WINDOW = 2**28  # Numbers held at a time: a gigabyte.


class TrainingBatches:
    """Holds one window of the inputs at a time, and shuffles within it. A step's batch depends
    on the step and the seed alone, so a resumed run sees what an unbroken one would.
    """

    def __init__(self, run: EvaluationLoop, picks: Indices, size: int) -> None:
        """`picks` are in a random order."""
        self.run, self.size = run, min(size, len(picks))
        capacity = max(2 * self.size, WINDOW // run.runner.pair[0].numel())
        self._windows = np.array_split(picks, math.ceil(len(picks) / capacity))
        self._steps_each = len(self._windows[-1]) // self.size
        self._held: tuple[int, Batch] | None = None
        self._order: tuple[int, torch.Tensor] | None = None

    def batch(self, step: int) -> Batch:
        visit, turn = divmod(step, self._steps_each)
        window = self._window(visit % len(self._windows))
        if self._order is None or self._order[0] != visit:
            self._order = (
                visit,
                keys(self.run.reading.seed, f"feed {visit}", window.index).argsort(),
            )
        rows = (turn * self.size + torch.arange(self.size)) % len(window)  # Some may be unreadable.
        return window[self._order[1][rows]]

    def _window(self, number: int) -> Batch:
        if self._held is None or self._held[0] != number:
            self._held = None
            if not (read := list(self.run.batches("", np.sort(self._windows[number])))):
                raise InputError(f"Too few inputs of {self.run.name} are readable to train on.")
            self._held = number, Batch.joined(read)
            require_pixels(self._held[1].x, self.run.name)
        return self._held[1]
