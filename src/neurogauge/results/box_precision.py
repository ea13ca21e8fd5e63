"""COCO's mean average precision, as pycocotools computes it."""

import copy
import io
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from functools import lru_cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from neurogauge.results.statistics import Statistic
from neurogauge.runtime.errors import warn

SIZES = ("small", "medium", "large")  # Under 32² pixels, under 96², and the rest.
_LIMIT = 100  # COCO counts this many detections of a class in an image.
_CROWD = 2  # The state of an object that counts neither way.


@dataclass(frozen=True, eq=False)
class BoxPrecision(Statistic):
    """Holds every box, since the precision at a score depends on all the other scores."""

    detections: NDArray[np.float32]  # Rows of: image, x1, y1, x2, y2, score, class, area.
    objects: NDArray[np.float32]  # Likewise, with the object's state in place of a score.
    images: int
    only_half: bool = False  # At an IoU of 0.5, and not averaged from there to 0.95.
    is_share = True

    def at_half(self) -> Self:
        return replace(self, only_half=True)

    def merge(self, other: Self) -> Self:
        offset = np.float32(self.images) * np.eye(8, dtype=np.float32)[0]
        return replace(
            self,
            detections=np.concatenate([self.detections, other.detections + offset]),
            objects=np.concatenate([self.objects, other.objects + offset]),
            images=self.images + other.images,
        )

    @property
    def value(self) -> float | None:
        return self.of()

    @property
    def objects_by_size(self) -> list[int]:
        areas = self.objects[self.objects[:, 5] != _CROWD, 7]
        counts: list[int] = np.histogram(areas, [0, 32**2, 96**2, np.inf])[0].tolist()
        return counts

    def of(self, number: int | None = None, size: str | None = None) -> float | None:
        """For one class or one size. None if there is no such object, or no pycocotools."""
        if find_spec("pycocotools") is None:
            warn("mAP needs the extra: pip install 'neurogauge[detection]'.")
            return None
        if _densest(self.objects) > _LIMIT:
            warn(
                f"mAP counts every detection, and not COCO's {_LIMIT} of a class in an image: "
                f"an image has more than {_LIMIT} objects of one class."
            )
        classes, table = _evaluated(self.detections.tobytes(), self.objects.tobytes())
        if number is not None:
            table = table[:, np.equal(classes, number)]
        chosen = table[
            : 1 if self.only_half else None, :, 0 if size is None else 1 + SIZES.index(size)
        ]
        return float(chosen[chosen >= 0].mean()) if (chosen >= 0).any() else None


def _densest(objects: NDArray[np.float32]) -> int:
    """The most objects of one class in one image."""
    images, classes = objects[objects[:, 5] != _CROWD][:, [0, 6]].astype(np.int64).T
    return int(np.unique(images << 32 | classes, return_counts=True)[1].max(initial=0))


@lru_cache(maxsize=4)  # Several metrics are read from one evaluation.
def _evaluated(*tables: bytes) -> tuple[list[int], NDArray[np.float64]]:
    """The classes, and the precision for each (IoU, class, size), which is −1 without objects."""
    detections, objects = (np.frombuffer(one, np.float32).reshape(-1, 8) for one in tables)
    classes = np.unique(objects[:, 6]).astype(int).tolist()
    if not classes:
        return classes, np.zeros((10, 0, 4))
    images = np.unique(np.concatenate([detections[:, 0], objects[:, 0]])).astype(int).tolist()
    known = {"images": [{"id": n} for n in images], "categories": [{"id": n} for n in classes]}

    def indexed(rows: NDArray[np.float32], are_objects: bool) -> Any:
        found = import_module("pycocotools.coco").COCO()
        found.dataset = copy.copy(known) | {
            "annotations": [
                {
                    "id": number,
                    "image_id": int(image),
                    "category_id": int(label),
                    "bbox": [left, top, right - left, bottom - top],
                    "area": area,
                    "score": score,
                    "iscrowd": int(are_objects and score == _CROWD),
                }
                for number, (image, left, top, right, bottom, score, label, area) in enumerate(
                    rows.tolist(), 1
                )
            ]
        }
        found.createIndex()
        return found

    with redirect_stdout(io.StringIO()):  # It reports its progress.
        job = import_module("pycocotools.cocoeval").COCOeval(
            indexed(objects, True), indexed(detections, False), "bbox"
        )
        job.params.maxDets = [len(detections) + 1 if _densest(objects) > _LIMIT else _LIMIT]
        job.evaluate()
        job.accumulate()
    return classes, job.eval["precision"][..., 0].mean(1)
