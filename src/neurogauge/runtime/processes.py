"""The processes that share one job under `torch.distributed`."""

import atexit
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar, cast

from neurogauge.runtime.errors import InputError

T = TypeVar("T")

_alone = ContextVar("alone", default=False)


@dataclass(frozen=True)
class ProcessGroup:
    """Every member must make the same calls in the same order."""

    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """Only the leader writes files."""
        return self.rank == 0

    def gather(self, value: T) -> list[T]:
        """Every member's value, by rank. Tensors in it should be on the CPU."""
        if self.size == 1:
            return [value]
        from torch import distributed

        values: list[Any] = [None] * self.size
        distributed.all_gather_object(values, value)
        return values

    def by_leader(self, work: Callable[[], T]) -> T:
        """The leader alone does `work`. Everyone gets its result, or its refusal."""
        outcome: Any = None
        if self.leads:
            try:
                outcome = work()
            except InputError as error:
                outcome = error
        shared = self.leaders(outcome)
        if isinstance(outcome := outcome if self.leads else shared, InputError):
            raise outcome
        return cast(T, outcome)

    def leaders(self, value: T) -> T:
        """The value that the leader gave."""
        return cast(T, self.gather(value if self.leads else None)[0])


def current_group() -> ProcessGroup:
    """The default process group, which is started here if `torchrun` launched this process."""
    from torch import cuda, distributed

    if _alone.get() or not distributed.is_available():
        return ProcessGroup()
    if not distributed.is_initialized():
        if not under_torchrun():
            return ProcessGroup()
        has_nccl = cuda.is_available() and distributed.is_nccl_available()  # Windows has none.
        backend = "cpu:gloo,cuda:nccl" if has_nccl else "gloo"
        # Members meet only to merge, so one may wait for as long as another's share takes.
        distributed.init_process_group(backend, timeout=timedelta(days=1))
        atexit.register(_leave)
    return ProcessGroup(distributed.get_rank(), distributed.get_world_size())


def _leave() -> None:
    from torch import distributed

    if distributed.is_initialized():
        distributed.destroy_process_group()


def under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ and int(os.environ.get("WORLD_SIZE", "1")) > 1


def is_follower() -> bool:
    """Whether `torchrun` started another process to speak for this one."""
    return under_torchrun() and os.environ.get("RANK", "0") != "0"


@contextmanager
def alone() -> Iterator[None]:
    """Within this block, a process of a distributed job does all the work of a call itself.

    Use it where only one process makes the call. Outside it, all must make the same calls with the
    whole data, which is divided among them.
    """
    token = _alone.set(True)
    try:
        yield
    finally:
        _alone.reset(token)
