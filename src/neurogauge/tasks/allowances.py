"""How much worse a copy or a repair may be, where a wide tolerance would hide the harm."""

from torch import Tensor

from neurogauge.tasks.base import Task

LEAST_SPREAD = 0.5  # Of the original's embeddings. One that keeps less has collapsed.


def allowed_rise(task: Task, error: float, labels: Tensor) -> float:
    """In the mean `error` of a task that `has_targets`."""
    assert task.tolerance is not None
    deviation = float((labels - labels.mean(0)).abs().mean())
    return min(task.tolerance / 2, max(error / 2, deviation / 20))
