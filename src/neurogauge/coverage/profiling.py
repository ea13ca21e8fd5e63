"""Learn each neuron's range from the training data."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Self

import torch
from torch import Tensor, nn

from neurogauge.coverage.criterion import Criterion, State, to_arrays
from neurogauge.coverage.surprises import BANK_SIZE, SurpriseCoverage
from neurogauge.coverage.table import Criteria, parse_criteria
from neurogauge.data.opening import Data
from neurogauge.data.stream import Reading
from neurogauge.models.devices import require_device_memory
from neurogauge.models.model import Model
from neurogauge.models.neurons import Activations, measure_all
from neurogauge.models.run import Run
from neurogauge.results.profile import Profile
from neurogauge.runtime.shards import parse_shard

# The share of a bound by which another batch size or memory layout can move a value.
MARGINS = {"float64": 4e-6, "float32": 4e-6, "float16": 4e-3, "bfloat16": 8e-3}
BYTES_PER_NEURON = 96  # The moments, and the temporaries of merging them.


@dataclass(frozen=True)
class Moments:
    """Each neuron's extremes, mean and sum of squared deviations."""

    count: int
    low: Tensor
    high: Tensor
    mean: Tensor
    squares: Tensor

    @classmethod
    def of(cls, values: Tensor) -> Self:
        wide = values.double()
        mean = wide.mean(0)
        squares = wide.sub_(mean).square_().sum(0)
        return cls(len(values), values.amin(0), values.amax(0), mean, squares)

    def merge(self, other: Self) -> Self:
        """Chan's update, which stays exact where the spread is tiny beside the mean."""
        count, gap = self.count + other.count, other.mean - self.mean
        return type(self)(
            count,
            torch.minimum(self.low, other.low),
            torch.maximum(self.high, other.high),
            self.mean + gap * (other.count / count),
            self.squares + other.squares + gap.square() * (self.count * other.count / count),
        )

    @property
    def std(self) -> Tensor:
        return (self.squares / self.count).sqrt()


class _Lessons:
    """What one criterion learns. Batches merge among themselves before they join the total,
    so that a large total, such as a bank of features, is not copied for each of them.
    """

    def __init__(self, learner: Criterion) -> None:
        self.learner, self.batches = learner, 0
        self.total: list[State] = []
        self.recent: list[State] = []

    def update(self, batch: Activations) -> None:
        self.recent = [reduce(self.learner.merge, [*self.recent, self.learner.learn(batch)])]
        self.batches += 1
        if self.batches % 64 == 0:
            self.total, self.recent = [reduce(self.learner.merge, self.total + self.recent)], []

    def result(self) -> State:
        return self.learner.conclude(reduce(self.learner.merge, self.total + self.recent))


def profile(
    model: Model | nn.Module,
    train: Data,
    *,
    criteria: Criteria = (),
    surprise: bool = False,
    bank_size: int | None = None,
    batch_size: int | None = None,
    limit: int | None = None,
    seed: int = 0,
    shard: str | None = None,
    skip_unreadable: bool = False,
    progress: bool = False,
) -> Profile:
    """Record each neuron's minimum, maximum, mean and deviation over the training data.

    `criteria` need only name those that learn statistics of their own. `surprise` keeps what
    `lsc`, `dsc` and `mdsc` need: a seeded bank of at most `bank_size` (20,000) inputs' features.
    """
    chosen = parse_criteria(criteria)
    if surprise or bank_size is not None:
        size = BANK_SIZE if bank_size is None else bank_size
        chosen.append(SurpriseCoverage("dsa", bank_size=size))
    reading = Reading(batch_size, limit, seed, skip_unreadable, progress, parse_shard(shard))
    return profile_run(Run(model, train, reading, training=True), chosen)


def profile_run(run: Run, criteria: Sequence[Criterion]) -> Profile:
    setup, device = run.runner.setup, run.runner.device
    require_device_memory(
        BYTES_PER_NEURON * setup.layout.neurons,
        device,
        f"A profile of {setup.layout.neurons:,} neurons",
        "Observe fewer --layers, or use --neuron channel.",
    )
    learners = {c.learns_as: copy.copy(c) for c in criteria if c.learns}
    reductions = {reduction for learner in learners.values() for reduction in learner.reductions}
    features = any(learner.needs_features for learner in learners.values())
    moments: Moments | None = None
    lessons = {name: _Lessons(learner) for name, learner in learners.items()}
    for batch in measure_all(run, "Profiling", reductions, features):
        new = Moments.of(batch.values)
        moments = new if moments is None else moments.merge(new)
        for lesson in lessons.values():
            lesson.update(batch)
    tally = run.tally()
    assert moments is not None
    return Profile(
        setup=setup,
        tally=tally,
        low=moments.low.cpu().numpy(),
        high=moments.high.cpu().numpy(),
        mean=moments.mean.cpu().numpy(),
        std=moments.std.cpu().numpy(),
        margin=MARGINS[setup.precision],
        classes=run.class_names,
        learned={name: to_arrays(lesson.result()) for name, lesson in lessons.items()},
    )
