"""An image has any number of objects, each of which can be lost, misnamed or invented."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from neurogauge.data import box_table
from neurogauge.data.box_table import AREA, BOX, CLASS, COUNTED, INNER, NEITHER, OUTER, STATE
from neurogauge.data.motion import Motion
from neurogauge.data.overlays import RIGHT, WRONG, Mark, with_boxes
from neurogauge.results.box_precision import BoxPrecision
from neurogauge.results.cases import Answer
from neurogauge.results.statistics import Ratio, Statistics
from neurogauge.runtime.errors import InputError, ModelError, listing, warn
from neurogauge.tasks.base import Names
from neurogauge.tasks.box_labels import BoxLabelling
from neurogauge.tasks.spatial import BoxTask, Disputes, Parts, Size, name_of

# Outputs are (inputs, 1 + MOST, 6). The first row's box is the picture. Each other row is a
# detection, as x1, y1, x2, y2, score and class, the surest first; an empty one has the class −1.
MOST, SCORE, SAID = 300, 4, 5
LOST, MISNAMED, INVENTED = range(3)  # Way 3n + kind is of object n or, if invented, of class n.
_MATCH = 0.5  # The IoU at which a detection is of an object.
_APART = 0.1  # Above this IoU with an object of its class, a detection is misplaced, not invented.
_NAMED, _DISPUTED = 5, 20
_FORM = (
    "A detector returns, for each image, a dictionary of boxes (x1, y1, x2, y2, in the pixels "
    "fed), labels and scores. Turn its output into that with --decode file.py:name."
)


class _Matches(NamedTuple):
    """Evidence is above zero where a detection is both sure enough and close enough."""

    own: Tensor  # (inputs, objects, detections): for the object, under its class.
    other: Tensor  # Likewise, under another class.
    stray: Tensor  # (inputs, detections): for something that is not there.
    judged: Tensor  # (inputs, detections): false for those on a crowd, or in the fill.
    counted: Tensor  # (inputs, objects).


class Detection(BoxTask):
    name, annotations, labelling = "detection", "boxes", BoxLabelling
    part = unit = "object"
    headline = "f1"
    threshold: float = 0.5

    @property
    def meaning(self) -> str:  # type: ignore[override]
        return (
            f"An object is found if a detection of its class scores at least {self.threshold:g}, "
            f"with an IoU of at least {_MATCH}. An image's accuracy is the objects found, over all "
            "its objects and any false detections."
        )

    def with_options(self, ignore: int | None, threshold: float | None) -> Self:
        task = copy.copy(super().with_options(ignore, None))
        task.threshold = self.threshold if threshold is None else float(threshold)
        if not 0 < task.threshold < 1:
            raise InputError(f"--threshold is a score between 0 and 1, not {threshold}.")
        return task

    def with_classes(self, labelling: BoxLabelling) -> Self:
        task = copy.copy(self)
        task.count, task.unjudged = labelling.count, labelling.unlabelled
        return task

    def gathered(self, returned: Any, size: Size) -> Tensor:
        if isinstance(returned, Mapping) and {"boxes", "labels", "scores"} <= returned.keys():
            columns = (returned[key] for key in ("boxes", "labels", "scores"))
            returned = [
                {"boxes": b, "labels": n, "scores": s} for b, n, s in zip(*columns, strict=True)
            ]
        if isinstance(returned, tuple) and len(returned) == 2 and isinstance(returned[1], list):
            returned = returned[1]  # In TorchScript, torchvision's return their losses too.
        if not isinstance(returned, Sequence) or not all(isinstance(r, Mapping) for r in returned):
            shape = f" of shape {tuple(returned.shape)}" if isinstance(returned, Tensor) else ""
            raise ModelError(f"The model returns a {type(returned).__name__}{shape}. {_FORM}")
        return self._packed([_rows_of(found) for found in returned], size)

    def _packed(self, images: list[Tensor], size: Size) -> Tensor:
        """For each image, a row with its size, and then `MOST` rows from the surest down."""
        scores, classes = torch.cat(images)[:, [SCORE, SAID]].T
        if ((scores < 0) | (scores > 1 + 1e-4) | (classes < 0) | (classes % 1 > 0)).any():
            raise ModelError(
                "A detector's scores must lie in [0, 1], and its labels be whole numbers from 0. "
                "Convert them with --decode file.py:name."
            )
        # An empty row is sorted last, by a score below any other.
        rows = pad_sequence(images, batch_first=True, padding_value=-1)
        rows = F.pad(rows, (0, 0, 0, max(0, MOST + 1 - rows.shape[1])), value=-1)
        order = rows[..., SCORE].argsort(dim=1, descending=True, stable=True)
        rows = rows.take_along_dim(order[:, : MOST + 1, None], 1)
        if (rows[:, MOST, SCORE] >= self.threshold).any():
            warn(f"Only the {MOST} surest detections of an image count. Does the model lack NMS?")
        rows = rows.where(rows[..., SAID, None] != -1, rows.new_tensor([0, 0, 0, 0, 0, -1]))
        frames = rows.new_tensor([0, 0, size[1], size[0], 0, -1]).expand(len(rows), 1, -1)
        return torch.cat([frames, rows[:, :MOST]], 1)

    def decode(self, returned: Tensor) -> Tensor:
        """Detections of a class that the data does not have are dropped: no label could match."""
        if not self.unjudged:
            return returned
        unjudged = torch.isin(returned[..., SAID], returned.new_tensor(self.unjudged))
        return returned.where(~unjudged[..., None], returned.new_tensor([0, 0, 0, 0, 0, -1]))

    def comparable(self, outputs: Tensor) -> Tensor:
        return outputs[..., SCORE].sort(descending=True).values

    def at_size(self, outputs: Tensor, size: Size) -> Tensor:
        factors = outputs.new_tensor(size[::-1]) / outputs[:, :1, 2:4].detach()
        return outputs * F.pad(factors.repeat(1, 1, 2), (0, 2), value=1)

    def renumbered(self, outputs: Tensor, numbers: Tensor) -> Tensor:
        said = outputs[..., SAID].long()
        said = numbers[said.clamp(0, len(numbers) - 1)].where(
            (said >= 0) & (said < len(numbers)), -1
        )
        scores = outputs[..., SCORE] * (said >= 0)
        return torch.cat([outputs[..., :4], scores[..., None], said[..., None].to(outputs)], 2)

    def predictions(self, outputs: Tensor) -> Tensor:
        boxes, found = _in_picture(outputs.detach()), outputs.detach()[:, 1:]
        sure = (found[..., SCORE] >= self.threshold) & (boxes[..., 2:] > boxes[..., :2]).all(2)
        rows, sizes = slice(_rows_up_to_last(sure)), outputs[:, 0, 2:4].detach()
        return box_table.table_of(
            boxes[:, rows], found[:, rows, SAID], sure[:, rows] * COUNTED, sizes
        )

    def warp(self, labels: Tensor, motion: Motion) -> Tensor:
        return box_table.warped(labels, motion)

    def _match(self, outputs: Tensor, labels: Tensor) -> _Matches:
        """Most rows are empty, and only the others are worth comparing with every object."""
        used = _rows_up_to_last(outputs[:, 1:, SAID] >= 0)
        found, rest = self._match_all(outputs[:, : 1 + used], labels), (0, MOST - used)
        evidence = (F.pad(one, rest, value=-0.5) for one in found[:3])
        return _Matches._make([*evidence, F.pad(found.judged, rest), found.counted])

    def _match_all(self, outputs: Tensor, labels: Tensor) -> _Matches:
        objects, boxes = _objects(labels), _in_picture(outputs)
        counted, crowds = objects[..., STATE] == COUNTED, objects[..., STATE] == NEITHER
        scores, said = outputs[:, 1:, SCORE], outputs[:, 1:, SAID]
        # In log odds, so that a near tie is as wide at any threshold.
        sure = (scores.logit(1e-6) - math.log(self.threshold / (1 - self.threshold))) / 4
        sure = sure.where(scores < self.threshold, sure.clamp(min=0))
        sure = sure.where(scores >= self.threshold, sure.clamp(max=-1e-9)).clamp(-0.5, 0.5)

        # The object's own box is the one within its bounds that is nearest to the detection.
        found, inner, outer = boxes[:, None], objects[:, :, None, INNER], objects[:, :, None, OUTER]
        nearest = found.detach().clamp(inner.minimum(outer), inner.maximum(outer))
        overlaps = _overlap(found, nearest) * counted[..., None]
        same = objects[..., CLASS, None] == said[:, None]
        evidence = sure[:, None].minimum(overlaps - _MATCH)
        own = evidence.where(same, -0.5)
        is_taken = ((overlaps >= _MATCH) & same).any(1)
        other = evidence.where(~same & ~is_taken[:, None], -0.5)

        on_crowd = (_shared(found, outer) / _area(found).clamp(min=1e-9) > 0.5) & crowds[..., None]
        in_fill = box_table.share_in_frame(labels, boxes.detach()) < box_table.LEAST_VISIBLE
        judged = (said >= 0) & (is_taken | ~(on_crowd.any(1) | in_fill))
        room = torch.where(same, 5 * (_APART - overlaps), _MATCH - overlaps).amin(1)
        return _Matches(own, other, sure.minimum(room).where(judged, -0.5), judged, counted)

    def _slots(self, classes: Tensor) -> Tensor:
        """Every class beyond those that are known shares one further column."""
        return classes.long().clamp(0, self.count)

    def _ways(self, outputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Margins: of an object being missed, of its being seen as another, of a class invented."""
        matches = self._match(outputs, labels)
        missed = (-matches.own.amax(2)).masked_fill(~matches.counted, -1)
        invented = missed.new_full((len(outputs), self.count + 1), -0.5)
        slots = self._slots(outputs[:, 1:, SAID])
        return (
            missed,
            matches.other.amax(2),
            invented.scatter_reduce(1, slots, matches.stray, "amax"),
        )

    def margins(self, outputs: Tensor, labels: Tensor) -> Tensor:
        missed, other, invented = self._ways(outputs, labels)
        other = other.where(other != 0, 1e-9)  # So that a missed object is one or the other.
        return _interleaved(missed.minimum(-other), missed.minimum(other), invented)

    def part_scores(self, outputs: Tensor, labels: Tensor) -> Tensor:
        missed, _, invented = self._ways(outputs, labels)
        return F.pad(_interleaved(missed, missed, invented), (1, 0))

    def parts(self, outputs: Tensor, labels: Tensor) -> Parts:
        return Parts(_objects(labels)[..., STATE] == COUNTED, self._ways(outputs, labels)[0])

    def part_of(self, way: int) -> int | None:
        return None if way % 3 == INVENTED else way // 3

    def can_break(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """An image with no object may still gain one."""
        parts = self.parts(outputs, labels)
        return parts.sure.any(1) | ~parts.present.any(1)

    def counts(self, outputs: Tensor, labels: Tensor) -> Tensor:
        def by_class(flags: Tensor, classes: Tensor) -> Tensor:
            totals = flags.new_zeros(len(flags), self.count + 1, dtype=torch.long)
            return totals.scatter_add(1, self._slots(classes), flags.long())

        matches, classes = self._match(outputs, labels), _objects(labels)[..., CLASS]
        is_said = matches.judged & (outputs[:, 1:, SCORE] >= self.threshold)
        said = by_class(is_said, outputs[:, 1:, SAID])
        # One detection finds one object, even where two of a class lie on each other.
        found = by_class(matches.counted & (matches.own.amax(2) >= 0), classes).minimum(said)
        return torch.stack([found, by_class(matches.counted, classes), said], 1)

    def mistakes(self, outputs: Tensor, labels: Tensor) -> Tensor:
        found, true, said = self.counts(outputs, labels).sum(2).unbind(1)
        return torch.stack([true + said - 2 * found, true, true + said - found], 1)

    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """For want of the model's own: how weakly the objects are found, and how surely others."""
        matches, scores = self._match(outputs, labels), outputs[:, 1:, SCORE]
        is_right = (matches.own.detach() > -_MATCH / 2).any(1)
        each = F.binary_cross_entropy(
            scores.clamp(1e-6, 1 - 1e-6), is_right.float(), reduction="none"
        )
        return (each * matches.judged).sum(1) / matches.counted.sum(1).clamp(min=1)

    def targets(self, labels: Tensor) -> list[dict[str, Tensor]]:
        kept = (rows[rows[:, STATE] == COUNTED] for rows in labels[:, 1:])
        solid = (rows[(rows[:, 2:4] > rows[:, :2]).all(1)] for rows in kept)
        return [{"boxes": rows[:, BOX], "labels": rows[:, CLASS].long()} for rows in solid]

    def doubt(self, outputs: Tensor) -> Tensor:
        """The errors that the model's own scores lead one to expect, for each expected object.

        A detection that lies on a surer one, of any class, is that much less likely to be right.
        """
        rows = outputs[:, 1 : 1 + _rows_up_to_last(outputs[:, 1:, SAID] >= 0)]
        boxes, scores = rows[..., :4], rows[..., SCORE]
        rivals = (_overlap(boxes[:, :, None], boxes[:, None]) * scores[:, None]).tril(-1).amax(2)
        chances = scores * (1 - rivals)
        errors = torch.where(scores >= self.threshold, 1 - chances, chances)
        return errors.sum(1) / (chances.sum(1) + 0.1)

    def metrics(self, outputs: Tensor, labels: Tensor) -> Statistics:
        found, true, said = self.counts(outputs, labels).sum(0)
        objects, rows = _objects(labels), outputs[:, 1:]
        in_frame = box_table.share_in_frame(labels, _in_picture(outputs)) >= box_table.LEAST_VISIBLE
        areas = box_table.stored_areas(labels, rows[..., :4])[..., None]
        precision = BoxPrecision(
            _by_image(torch.cat([rows, areas], 2), (rows[..., SAID] >= 0) & in_frame),
            _by_image(objects[..., [0, 1, 2, 3, STATE, CLASS, AREA]], objects[..., STATE] > 0),
            len(outputs),
        )
        return {
            "map": precision,
            "map50": precision.at_half(),
            "f1": Ratio(2 * found.sum(), true.sum() + said.sum()),
            "worst_recall": Ratio(found, true, "min"),
        }

    def as_answers(self, labels: Tensor) -> Tensor:
        """The commonest classes, each with its number of objects."""
        objects = _objects(labels)
        totals = labels.new_zeros(len(labels), max(self.count + 1, _NAMED))
        counted = (objects[..., STATE] == COUNTED).float()
        totals = totals.scatter_add(1, self._slots(objects[..., CLASS]), counted)
        most = totals.sort(dim=1, descending=True, stable=True)
        return torch.stack([most.indices, most.values], 2)[:, :_NAMED].flatten(1)

    def spell(self, answer: Answer, names: Names) -> str:
        assert isinstance(answer, tuple)
        pairs = zip(answer[::2], answer[1::2], strict=True)
        parts = [f"{count:g} {name_of(n, names)}" for n, count in pairs if count]
        return ", ".join(parts) or "no object"

    def fault(self, outputs: Tensor, labels: Tensor, way: int) -> tuple[Answer, Answer]:
        """The object's class and box, and the class, score and box of the detection in question.

        Either is −1 and zeros if there is none. An invention's label is of the invented class.
        """
        (number, kind), matches = divmod(way, 3), self._match(outputs, labels)
        if kind == INVENTED:
            evidence = matches.stray[0].where(self._slots(outputs[0, 1:, SAID]) == number, -0.5)
            label = (float(number), 0.0, 0.0, 0.0, 0.0)
        else:
            evidence = matches.own[0, number]
            if evidence.max() < 0 <= matches.other[0, number].max():
                evidence = matches.other[0, number]
            label = tuple(labels[0, 1 + number, [CLASS, 0, 1, 2, 3]].tolist())
        best, row = evidence.max(0)
        said = outputs[0, 1 + row, [SAID, SCORE, 0, 1, 2, 3]].tolist()
        answer = said if best > -0.5 else [-1, 0, 0, 0, 0, 0]
        return tuple(round(n, 1) for n in label), tuple(round(float(n), 3) for n in answer)

    def fault_name(self, way: int, label: Answer, names: Names) -> str:
        assert isinstance(label, tuple)
        return f"{('loses', 'misnames', 'invents')[way % 3]} {name_of(label[0], names)}"

    def spell_fault(self, label: Answer, answer: Answer, names: Names) -> tuple[str, str]:
        assert isinstance(label, tuple)
        assert isinstance(answer, tuple)
        true = name_of(label[0], names) if any(label[1:]) else "nothing"
        if answer[0] < 0:
            return true, "nothing"
        # Rounded down, or a score just under the threshold would seem to reach it.
        said = f"{name_of(answer[0], names)} at {int(round(100 * answer[1], 3)) / 100:.2f}"
        if any(label[1:]) and answer[0] == label[0]:
            overlap = _overlap(*torch.tensor([label[1:], answer[2:]]))
            said += ", misplaced" if answer[1] >= self.threshold and overlap < _MATCH else ""
        return true, said

    def disputes(self, outputs: Tensor, labels: Tensor) -> Disputes:
        """For the surest detections: the class of the object that each lies on, if any."""
        matches, said = self._match(outputs, labels), outputs[:, 1:, SAID].long()
        evidence, rival = matches.other.max(1)
        classes = _objects(labels)[..., CLASS].long().gather(1, rival)
        true = torch.where(evidence >= 0, classes, said.masked_fill(matches.stray > 0, -1))
        scores = outputs[:, 1:, SCORE]
        sureness, rows = (scores * (matches.judged & (scores >= self.threshold))).topk(_DISPUTED)
        return Disputes(sureness, true.gather(1, rows), said.gather(1, rows))

    def drawn(self, x: Tensor, outputs: Tensor, labels: Tensor, names: Names) -> list[Image]:
        matches, rows = self._match(outputs, labels), outputs[0, 1:]
        is_said = matches.judged[0] & (rows[:, SCORE] >= self.threshold)
        counted, is_right = matches.counted[0], matches.own[0] >= 0

        def marks(boxes: Tensor, classes: Tensor, right: Tensor) -> list[Mark]:
            """The largest mistakes are named, and lie on top."""
            order = (_area(boxes) + 1e9 * ~right).argsort(stable=True).tolist()
            return [
                (boxes[n].tolist(), RIGHT if right[n] else WRONG, name)
                for n in order
                for name in [name_of(float(classes[n]), names) if n in order[-4:] else ""]
            ]

        objects = _objects(labels)[0, counted]
        true = marks(objects[:, BOX], objects[:, CLASS], is_right.any(1)[counted])
        said = marks(rows[is_said, :4], rows[is_said, SAID], is_right.any(0)[is_said])
        return [with_boxes(x[0], true), with_boxes(x[0], said)]

    def drawn_fault(self, x: Tensor, outputs: Tensor, labels: Tensor, way: int) -> Image:
        label, answer = self.fault(outputs, labels, way)
        assert isinstance(label, tuple)
        assert isinstance(answer, tuple)
        is_said, marks = answer[1] >= self.threshold, list[Mark]()
        if (part := self.part_of(way)) is None:
            return with_boxes(x[0], [(answer[2:], WRONG, "invented")] if is_said else [])
        if self.parts(outputs, labels).found[0, part]:
            return with_boxes(x[0], [(answer[2:], RIGHT, "found")])
        marks += [(answer[2:], RIGHT, "")] if is_said else []
        return with_boxes(x[0], [*marks, (label[1:], WRONG, ("lost", "misnamed")[way % 3 > 0])])

    def caution(self, metrics: Mapping[str, float | None]) -> str:
        found = metrics.get("f1") if metrics.get("map50") is None else metrics["map50"]
        if found is None or found >= 0.05:
            return ""
        return (
            "The model finds hardly any object. Unless the inputs are adversarial, check that its "
            "boxes are x1, y1, x2, y2 in the pixels fed (--decode), the order of its classes "
            "(--classes), the weights and the preprocessing (--bgr, --letterbox, --mean, --std)."
        )


def _objects(labels: Tensor) -> Tensor:
    """At least one row, though it may be empty."""
    return labels[:, 1:] if labels.shape[1] > 1 else torch.zeros_like(labels)


def _rows_up_to_last(flags: Tensor) -> int:
    """How many of (inputs, rows) hold every one that is flagged. At least one."""
    numbers = torch.arange(1, flags.shape[1] + 1, device=flags.device)
    return max(1, int((numbers * flags.any(0)).max()))


def _in_picture(outputs: Tensor) -> Tensor:
    return outputs[:, 1:, :4].clamp(min=0).minimum(outputs[:, :1, 2:4].repeat(1, 1, 2))


def _area(boxes: Tensor) -> Tensor:
    return (boxes[..., 2:] - boxes[..., :2]).clamp(min=0).prod(-1)


def _shared(one: Tensor, other: Tensor) -> Tensor:
    extent = one[..., 2:].minimum(other[..., 2:]) - one[..., :2].maximum(other[..., :2])
    return extent.clamp(min=0).prod(-1)


def _overlap(one: Tensor, other: Tensor) -> Tensor:
    """The IoU."""
    shared = _shared(one, other)
    return shared / (_area(one) + _area(other) - shared).clamp(min=1e-9)


def _interleaved(*kinds: Tensor) -> Tensor:
    width = max(kind.shape[1] for kind in kinds)
    padded = [F.pad(kind, (0, width - kind.shape[1]), value=-1) for kind in kinds]
    return torch.stack(padded, 2).flatten(1)


def _by_image(rows: Tensor, kept: Tensor) -> Any:
    """The kept rows, each after the number of its image."""
    images = kept.nonzero()[:, :1].to(rows)
    return np.asarray(torch.cat([images, rows[kept]], 1).detach().cpu())


def _rows_of(found: Mapping[str, Any]) -> Tensor:
    """One image's detections, each as its box, score and class."""
    if missing := {"boxes", "labels", "scores"} - found.keys():
        raise ModelError(f"The model's detections lack {listing(sorted(missing))}. {_FORM}")
    boxes = torch.as_tensor(found["boxes"]).float()
    scores, classes = (torch.as_tensor(found[n]).to(boxes).flatten() for n in ("scores", "labels"))
    if boxes.numel() != 4 * len(scores) or len(classes) != len(scores):
        raise ModelError(
            f"For one image the model gives boxes of shape {tuple(boxes.shape)}, "
            f"{len(classes)} labels and {len(scores)} scores. {_FORM}"
        )
    return torch.column_stack([boxes.reshape(-1, 4), scores, classes])
