"""Turn what a network returns into what its task takes: by `--decode`, and by the task itself."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import nn

from neurogauge.models.execution.failures import located
from neurogauge.models.inputs import parameters_of_function
from neurogauge.runtime.errors import InputError, ModelError
from neurogauge.tasks.base import Task
from neurogauge.tasks.spatial import BoxTask, SpatialTask


@dataclass(frozen=True)
class Decoder:
    """Called with what the network returned, and the size of one input less its channels."""

    task: Task
    function: Callable[..., Any] | None

    @property
    def selects(self) -> bool:
        """Whether the model may end in work that depends on its input, as NMS does."""
        return isinstance(self.task, BoxTask)

    def decoded(self, returned: Any, size: tuple[int, ...]) -> Any:
        """What `--decode` makes of it, before the task has its turn."""
        if self.function is None:
            return returned
        wants_size = len(parameters_of_function(self.function).required) > 1
        try:
            return self.function(returned, size) if wants_size else self.function(returned)
        except InputError:
            raise
        except Exception as error:
            raise ModelError(f"--decode failed with {located(error)}.") from error

    def __call__(self, returned: Any, size: tuple[int, ...]) -> Any:
        returned = self.decoded(returned, size)
        if not isinstance(self.task, SpatialTask):
            return returned
        if len(size) != 2:
            raise InputError(f"--task {self.task.name} needs images, as (channels, height, width).")
        return self.task.gathered(returned, (size[0], size[1]))


def decoder_for(task: Task, function: Callable[..., Any] | None) -> Decoder | None:
    if function is not None and not callable(function):
        raise InputError(f"--decode must be callable, not a {type(function).__name__}.")
    return Decoder(task, function) if function or isinstance(task, SpatialTask) else None


def is_known_detector(net: nn.Module) -> bool:
    """One of torchvision's, or a subclass."""
    return any(
        kind.__module__.startswith("torchvision.models.detection") for kind in type(net).mro()
    )


def refuse_detections(returned: Any) -> None:
    first = returned[0] if isinstance(returned, Sequence) and returned else None
    if isinstance(first, Mapping) and "boxes" in first:
        raise ModelError("The model returns boxes, so it is a detector. Give --task detection.")
