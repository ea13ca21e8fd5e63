"""The protocol that every task follows."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from neurogauge.data.motion import Motion
from neurogauge.results.cases import Answer, spell
from neurogauge.results.statistics import Statistics
from neurogauge.runtime.errors import InputError
from neurogauge.tasks.labelling import Labelling, NumericLabelling

Names = Sequence[str] | None  # Of the model's outputs, where they are known.
Sample = Callable[[], Tensor]  # Runs the model, and gives its outputs.


class Task(ABC):
    """What it means for a model's output to be right. Every command asks this, and nothing else.

    A subclass sets `name`, and writes `predictions` and `margins`. The other hooks have defaults.
    In all of them, `outputs` is what `decode` gave, and `labels` holds true labels or, for data
    without any, the `predictions` on the unchanged inputs. Both have a row for each input. No hook
    may keep state, or let one row affect another.

    Args:
        tolerance: The value of `--tolerance`, or None if it was not given.

    Attributes:
        name: What results and a corpus call the task.
        has_classes: Whether each input has exactly one class, with a logit for each. The methods
            that are defined only for classes need this.
        uses_labels: False if an output is judged against the unchanged input's output alone.
        separate_ways: Whether each way to fail is a matter of its own, as each label is among
            several. An input that already fails in some is then still fuzzed for the others.
        has_targets: Whether labels are amounts, with a mean error that a copy or a repair may not
            raise much.
        near_tie: A margin that rises by no more than this has not changed, when two models are
            compared.
        labelling: The class that reads a data set's labels. By default each is a row of floats.
            `ClassLabelling` gives class numbers, from folders or names too.
        meaning: A sentence for reports, on what counts as right.
        ignore: The value of unlabelled pixels, for a task with masks.
        threshold: The least score that counts, for a task with boxes.
    """

    name: str
    has_classes: bool = False
    uses_labels: bool = True
    separate_ways: bool = False
    has_targets: bool = False
    near_tie: float = 0
    labelling: type[Labelling] = NumericLabelling
    meaning: str = ""
    tolerance: float | None = None
    ignore: int | None = None
    threshold: float | None = None

    def __init__(self, tolerance: float | None = None) -> None:
        if tolerance is not None and not 0 < tolerance < float("inf"):
            raise InputError(f"--task {self.name} needs a --tolerance above zero, not {tolerance}.")
        self.tolerance = None if tolerance is None else float(tolerance)

    @abstractmethod
    def predictions(self, outputs: Tensor) -> Tensor:
        """The model's answers, in the form of labels. No margin against them may be above zero."""

    @abstractmethod
    def margins(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """(inputs, ways to fail): above zero where an input fails in that way.

        The values must be finite, and should rise smoothly as a failure nears, since the fuzzer
        climbs them. An input that fails in several ways counts under the highest.
        """

    def decode(self, returned: Tensor) -> Tensor:
        """What the network `returned`, in float32, in the form that the other hooks take: rows."""
        return returned.flatten(1)

    def fault_name(self, way: int, label: Answer, names: Names) -> str | None:
        """In words, the failure in column `way` of the margins, of an input with this `label`.

        `names` are those of the outputs, if known.
        None leaves it to `Case.fault`, which knows the faults of classes and of a regression.
        """
        return f"fault {way}"

    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """(inputs,): what a repair minimises. By default it pushes every margin below zero."""
        return F.softplus(self.margins(outputs, labels)).mean(1)

    def metrics(self, outputs: Tensor, labels: Tensor) -> Statistics:
        """The metrics of these inputs besides accuracy, by name, each as a `Ratio` or its like."""
        return {}

    def errors(self, outputs: Tensor, labels: Tensor) -> Tensor | None:
        """(inputs,): how far off each is, for the audit's mean and largest error; or None."""
        return None

    def doubt(self, outputs: Tensor) -> Tensor | None:
        """(inputs,): higher where a prediction is likelier wrong; None if outputs cannot tell."""
        return None

    def answers(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """What tables and a corpus record of each output: one whole number, or a row of numbers."""
        return self.predictions(outputs)

    def spell(self, answer: Answer, names: Names) -> str:
        """An `answer`, or a label, in words. `names` are those of the outputs, if known."""
        return spell(answer, tuple(names or ()))

    def spell_fault(self, label: Answer, answer: Answer, names: Names) -> tuple[str, str]:
        """A case's `label` and `answer` in words, with the outputs' `names` if they are known."""
        return self.spell(label, names), self.spell(answer, names)

    def by_output(self, outputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor] | None:
        """Two tables of booleans, (inputs, outputs): which are predicted, and which are true.

        From them the audit gives each output's recall and precision, and a repair guards its
        recall. None if that means nothing.
        """
        return None

    def obstacle(self, shape: tuple[int, ...]) -> str:
        """Why outputs of this `shape`, for one input, cannot be judged. Empty if they can."""
        return ""

    def fitted(self, form: str | None, first: Sample, sample: Sample) -> Self:
        """This task, or a copy that suits what a model returns. It is called once for a data set.

        `form` is the value of `--output`. `first` runs the model on two inputs, and `sample` on
        up to 256.
        """
        return self

    def caution(self, metrics: Mapping[str, float | None]) -> str:
        """A warning, if the `metrics` of a whole run show that its verdicts mean little."""
        return ""

    def with_options(self, ignore: int | None, threshold: float | None) -> Self:
        """This task, or a copy with this `ignore` and `threshold`, if it has such options."""
        if ignore is not None:
            raise InputError("--ignore names a value of masks. Add --task segmentation.")
        if threshold is not None:
            raise InputError("--threshold is the least score of a detection. Add --task detection.")
        return self

    def output_count(self, shape: tuple[int, ...]) -> int:
        """How many outputs can be named, where those of one input have this `shape`."""
        return math.prod(shape)

    def comparable(self, outputs: Tensor) -> Tensor:
        """The `outputs` as numbers that move only a little when the model's rounding does."""
        return outputs

    def warp(self, labels: Tensor, motion: Motion) -> Tensor:
        """The `labels` of images whose pixels a mutation has moved, as `motion` describes."""
        return labels

    def as_answers(self, labels: Tensor) -> Tensor:
        """The `labels` in the form of `answers`."""
        return labels

    def credit(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """What each input adds to the accuracy: whether it is right, or a share from 0 to 1."""
        return self.right(outputs, labels)

    # The rest follows from the margins. An input's outcome is 0 if it is right, or else 1 + way.

    def scores(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """(inputs, outcomes), of which the highest is what happened."""
        margins = self.margins(outputs, labels)
        if not isinstance(margins, Tensor) or margins.ndim != 2 or len(margins) != len(outputs):
            raise InputError(
                f"The margins of the task {self.name} must be a tensor of (inputs, ways to fail)."
            )
        return F.pad(margins, (1, 0))

    def wanted(self, labels: Tensor) -> Tensor:
        """The column of `scores` that is right for each input."""
        return labels.new_zeros(len(labels), dtype=torch.long)

    def outcomes(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """The column of `scores` that is highest for each input."""
        return self.scores(outputs, labels).argmax(1)

    def right(self, outputs: Tensor, labels: Tensor, excused: Tensor | None = None) -> Tensor:
        """Whether each input fails in no way, other than those that are `excused`."""
        return without(self.scores(outputs, labels), excused).argmax(1) == self.wanted(labels)

    def excused(self, outputs: Tensor, labels: Tensor) -> Tensor | None:
        """(inputs, outcomes): the faults of unchanged inputs that are not to be held against
        changed copies of them. None unless the ways are separate.
        """
        return self.scores(outputs, labels) > 0 if self.separate_ways else None

    def can_break(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """Whether each input is worth fuzzing: it is right or, if ways are separate, partly so."""
        excused = self.excused(outputs, labels)
        return self.right(outputs, labels) if excused is None else ~excused[:, 1:].all(1)

    def fault_types(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """A row for each input. Two wrong inputs are of one fault type if their rows are equal."""
        return self.margins(outputs, labels) > 0


def without(scores: Tensor, excused: Tensor | None) -> Tensor:
    """The scores, with the excused outcomes put out of reach. They stay finite, for a search."""
    return scores if excused is None else scores.masked_fill(excused, -1e4)


def refuse_tolerance(tolerance: float | None) -> None:
    if tolerance is not None:
        raise InputError(
            "--tolerance judges a regression or an embedding. Add --task regression, "
            "or --task embedding."
        )
