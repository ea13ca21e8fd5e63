"""What detection and segmentation share: labels that have a place, and many answers to an image."""

from abc import abstractmethod
from typing import Any, NamedTuple, Self

import torch
from PIL.Image import Image
from torch import Tensor

from neurogauge.data.annotations import Kind
from neurogauge.data.motion import Motion
from neurogauge.results.cases import Answer
from neurogauge.tasks.base import Names, Task, refuse_tolerance

NEAR_TIE = 0.1  # A margin that is nearer to zero than this only flickers across its threshold.
_PLACEHOLDERS = ("", "n/a", "background", "__background__")
Size = tuple[int, int]


class Parts(NamedTuple):
    """The labelled objects, or regions, of each image. Each tensor is (inputs, parts)."""

    present: Tensor
    margins: Tensor  # Above zero for one that the model misses, in whatever way.

    @property
    def found(self) -> Tensor:
        return self.present & (self.margins <= 0)

    @property
    def sure(self) -> Tensor:
        """Found, and by more than a near tie."""
        return self.present & (self.margins <= -NEAR_TIE)


class Disputes(NamedTuple):
    """What the model says of each part of an image, beside its label. Each is (inputs, parts)."""

    sureness: Tensor  # Zero where it says nothing.
    labels: Tensor  # −1 where nothing is labelled.
    said: Tensor


class SpatialTask(Task):
    """An image has many parts, each right or wrong on its own. Margins lie within ±1.

    Attributes:
        annotations: What its data must hold.
        part: What reports call one part.
        unit: What errors are counted in.
        headline: The metric by which two models are compared: `miou` or `f1`.
        count: The number of classes, once the data is known.
        unjudged: Those of them that the data does not have, even as a name.
    """

    separate_ways = True
    annotations: Kind
    part: str
    unit: str
    headline: str
    count = 0
    unjudged: tuple[int, ...] = ()

    def __init__(self, tolerance: float | None = None) -> None:
        refuse_tolerance(tolerance)

    @abstractmethod
    def gathered(self, returned: Any, size: Size) -> Any:
        """What a model returned for images of this size, as a tensor or with one in it."""

    @abstractmethod
    def at_size(self, outputs: Tensor, size: Size) -> Tensor:
        """The outputs, for the same pictures stretched to another size."""

    @abstractmethod
    def renumbered(self, outputs: Tensor, numbers: Tensor) -> Tensor:
        """The outputs, with each class given its entry of `numbers`. One with −1 is dropped."""

    @abstractmethod
    def with_classes(self, labelling: Any) -> Self:
        """A copy that knows the classes of a data set, from its `labelling`."""

    @abstractmethod
    def parts(self, outputs: Tensor, labels: Tensor) -> Parts: ...

    @abstractmethod
    def part_of(self, way: int) -> int | None:
        """The part that a failure loses. None for one that invents something."""

    @abstractmethod
    def counts(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """(inputs, 3, classes): the units that are found, that are labelled, and that are said."""

    @abstractmethod
    def mistakes(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """(inputs, 3): the errors, the labelled units, and all that is judged."""

    @abstractmethod
    def fault(self, outputs: Tensor, labels: Tensor, way: int) -> tuple[Answer, Answer]:
        """Of one image that fails in this way: what is true there, and what the model says."""

    @abstractmethod
    def disputes(self, outputs: Tensor, labels: Tensor) -> Disputes: ...

    @abstractmethod
    def drawn(self, x: Tensor, outputs: Tensor, labels: Tensor, names: Names) -> list[Image]:
        """A batch of one image with its labels drawn on it, and then with the model's answer."""

    @abstractmethod
    def drawn_fault(self, x: Tensor, outputs: Tensor, labels: Tensor, way: int) -> Image:
        """A batch of one image, which shows whether it fails in this way."""

    @abstractmethod
    def warp(self, labels: Tensor, motion: Motion) -> Tensor: ...

    @abstractmethod
    def as_answers(self, labels: Tensor) -> Tensor: ...

    def judged_classes(self, names: Names) -> list[int]:
        """Those that the data could hold, if their `names` are known."""
        real = (n for n, name in enumerate(names or ()) if name.casefold() not in _PLACEHOLDERS)
        return [number for number in real if number not in self.unjudged]

    def answers(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return self.as_answers(self.predictions(outputs))

    def credit(self, outputs: Tensor, labels: Tensor) -> Tensor:
        errors, _, judged = self.mistakes(outputs, labels).unbind(1)
        return 1 - errors / judged.clamp(min=1)

    def excused(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """Near ties are excused too."""
        near = self.part_scores(outputs, labels)[:, 1:] > -NEAR_TIE
        return torch.nn.functional.pad(near, (1, 0))

    def part_scores(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """As `scores`, but each of a part's ways to fail is above zero if any of them is."""
        return self.scores(outputs, labels)

    def fault_types(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """The class with the most errors, and whether it is more often missed than invented."""
        found, true, said = self.counts(outputs, labels).unbind(1)
        return torch.cat([true - found, said - found], 1).max(1, keepdim=True).indices

    def worsened(self, before: Tensor, after: Tensor, labels: Tensor) -> Tensor:
        """For each image, whether `after` has a fault that `before` surely lacks."""
        return ~self.right(after, labels, self.excused(before, labels))


class BoxTask(SpatialTask):
    """Its model selects its answers, which no gradient passes, and so trains by its own loss."""

    threshold: float

    @abstractmethod
    def targets(self, labels: Tensor) -> list[dict[str, Tensor]]:
        """The labels as that loss takes them."""


def name_of(number: float, names: Names) -> str:
    known = names[int(number)] if names and number < len(names) else ""
    return known or f"class {int(number)}"
