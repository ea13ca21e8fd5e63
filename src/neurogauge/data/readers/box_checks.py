"""Turn the numbers that a reader found into `Boxes`, or say what is wrong with them."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from neurogauge.data.annotations import Boxes
from neurogauge.runtime.errors import InputError

SLACK = 2  # How many pixels a box may reach past its image, through rounding.
MOST_CLASSES = 10**6  # Since names are listed by number, gaps and all.


def as_boxes(
    corners: ArrayLike,
    classes: ArrayLike,
    where: str,
    crowd: ArrayLike | None = None,
    areas: ArrayLike | None = None,
) -> Boxes:
    """`where` follows "A box of". An area of NaN is left for `inside` to fill."""
    try:
        found = np.asarray(corners, np.float32)
        numbers = np.asarray(classes, np.float64).reshape(-1)
        count = len(numbers)
        flags = np.zeros(count, bool) if crowd is None else np.asarray(crowd, np.float32) != 0
        sizes = np.asarray([np.nan] * count if areas is None else areas, np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The boxes of {where} are not all numbers. Give each four, and a class number."
        ) from error
    found = found if found.size else found.reshape(0, 4)
    if found.shape != (count, 4) or flags.size != count or sizes.size != count:
        raise InputError(
            f"The boxes of {where} have shape {found.shape}, with {count} labels. They must be "
            "(objects, 4), with one label for each, and one area and iscrowd if any."
        )
    whole = (numbers >= 0) & (numbers < MOST_CLASSES) & (numbers == numbers.round())
    if not whole.all():
        raise InputError(
            f"A box of {where} has the class {numbers[~whole][0]:.15g}. "
            f"Classes must be whole numbers from 0 to {MOST_CLASSES - 1:,}."
        )
    _refuse(~np.isfinite(found).all(1), found, where, "is not finite. Fix or remove it.")
    _refuse(_are_empty(found), found, where, "has no area. Fix or remove it.")
    return Boxes(found, numbers.astype(np.int64), flags.reshape(-1), sizes.reshape(-1))


def inside(boxes: Boxes, size: tuple[int, int], where: str) -> Boxes:
    """The boxes, clipped to an image of this (height, width)."""
    height, width = size
    clipped = boxes.corners.clip(0, np.array([width, height] * 2, np.float32))
    outside = (abs(clipped - boxes.corners) > SLACK).any(1) | _are_empty(clipped)
    fault = (
        f"reaches outside its image, which is {width} wide and {height} high. "
        "Check that the labels were made for the image at this size, or clip the box."
    )
    _refuse(outside, boxes.corners, where, fault)
    own = (clipped[:, 2] - clipped[:, 0]) * (clipped[:, 3] - clipped[:, 1])
    return boxes._replace(corners=clipped, areas=np.where(boxes.areas > 0, boxes.areas, own))


def _are_empty(corners: NDArray[np.float32]) -> Any:
    return (corners[:, 2:] <= corners[:, :2]).any(1)


def _refuse(wrong: Any, corners: NDArray[np.float32], where: str, fault: str) -> None:
    if wrong.any():
        x1, y1, x2, y2 = corners[wrong][0]
        raise InputError(f"A box of {where}, from ({x1:g}, {y1:g}) to ({x2:g}, {y2:g}), {fault}")
