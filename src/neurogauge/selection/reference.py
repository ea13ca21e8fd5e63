"""What a method may learn from: the training and validation data, never the pool's labels."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from neurogauge.coverage.profiling import profile_run
from neurogauge.data.source import Indices
from neurogauge.engine.loop import EvaluationLoop
from neurogauge.models.execution.observed_model import ObservedModel
from neurogauge.perturb.families import Mutations
from neurogauge.perturb.mutating import Mutator
from neurogauge.results.profile import Profile
from neurogauge.runtime.errors import InputError
from neurogauge.selection.bank import Bank, read_bank

T = TypeVar("T")


@dataclass
class Reference:
    """Work that several methods need is done once, and its passes are charged to each."""

    runner: ObservedModel  # Of the pool.
    pool_size: int
    budget: int
    originals: EvaluationLoop | None
    train: EvaluationLoop | None
    val: EvaluationLoop | None
    saved_profile: Profile | None
    bank_size: int
    seed: int
    mutator: Callable[[Mutations], Mutator]  # From a method's own families, unless overruled.
    made: dict[Hashable, tuple[Any, dict[Hashable, int]]]  # Shared by the pools of one seed.
    _bills: list[dict[Hashable, int]] = field(default_factory=list)
    _billed: int = 0

    @property
    def bank(self) -> Bank:
        """A seeded, stratified sample of at most `bank_size` training inputs."""
        train = self._training()
        return self.once("bank", lambda: read_bank(train, self.shuffled(train)[: self.bank_size]))

    @property
    def profile(self) -> Profile:
        if self.saved_profile is not None:
            return self.saved_profile
        train = self._training()
        return self.once("profile", lambda: profile_run(train, ()))

    def shuffled(self, run: EvaluationLoop) -> Indices:
        """The positions of a data set, in an order of which every beginning is stratified."""
        return self.once(("order", run), lambda: run.stream.shuffled("reference"))

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """The result of `make`, which runs only the first time that `key` is asked for."""
        if key not in self.made:
            with self.billing(key) as bill:
                self.made[key] = make(), bill
        value, bill = self.made[key]
        for open_bill in self._bills:
            open_bill.update(bill)
        result: T = value
        return result

    @contextmanager
    def billing(self, key: Hashable) -> Iterator[dict[Hashable, int]]:
        """Yield the forward passes of the block, itemised so that shared work counts once."""
        bill: dict[Hashable, int] = {}
        self._bills.append(bill)
        start = self._passes() - self._billed
        try:
            yield bill
        finally:
            self._bills.pop()
            bill[key] = self._passes() - self._billed - start
            self._billed += bill[key]

    def _training(self) -> EvaluationLoop:
        if self.train is None:
            raise InputError("A method needs the training data. Give --train.")
        return self.train

    def _passes(self) -> int:
        runs = (run for run in (self.train, self.val, self.originals) if run is not None)
        return sum(run.runner.passes for run in runs)
