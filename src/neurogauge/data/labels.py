"""Labels in the forms that people store them, and the numbers of named classes."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from neurogauge.data.source import Indices
from neurogauge.runtime.errors import InputError, listing
from neurogauge.runtime.files import read_text

_NUMBER = re.compile(r"[+-]?[0-9]{1,18}(\.[0-9]*|,0{1,2})?([eE][+-]?[0-9]{1,2})?")


def as_labels(labels: Any, where: str) -> Indices:
    """Read class numbers from shape (N,), (N, 1) or one-hot (N, K), in any numeric type."""
    if isinstance(labels, torch.Tensor):
        labels = labels.detach().cpu()
        labels = labels.double() if labels.is_floating_point() else labels
    try:
        array = np.asarray(labels)
    except ValueError as error:
        raise InputError(f"The labels of {where} differ in shape. Give one class each.") from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"The labels of {where} are not numbers. Give each class its number.")
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    elif array.ndim == 2 and np.isin(array, (0, 1)).all() and (array.sum(1) == 1).all():
        array = array.argmax(1)
    if array.ndim != 1:
        raise InputError(
            f"The labels of {where} have shape {array.shape} and are not one-hot. "
            "Give one class number for each input."
        )
    bad = ~((array >= 0) & (array < 2.0**62) & (array == np.floor(array.astype(float))))
    if bad.any():
        raise InputError(
            f"{where} has the label {array[bad][0]}. Labels are class numbers: 0, 1, 2 and so on."
        )
    return array.astype(np.int64)


def index_names(labels: Sequence[str]) -> tuple[Indices, tuple[str, ...]]:
    """The sorted distinct names, and each label's position among them."""
    names = tuple(sorted(set(labels)))
    position = {name: number for number, name in enumerate(names)}
    return np.array([position[label] for label in labels], np.int64), names


def _number(name: str) -> float:
    """`3`, `3.0`, `3,0` and `3e0` are 3. A name is NaN."""
    return float(name.replace(",", ".")) if _NUMBER.fullmatch(name) else math.nan


def class_numbers(
    names: Sequence[str], used: Sequence[str], order: Sequence[str] | None, where: str
) -> Indices | None:
    """The number of each name, from `order` or the name itself; None if neither tells.

    Only the names in `used` have inputs, so only those must be known.
    """
    if order is not None and set(used) <= set(order):
        position = {name: number for number, name in enumerate(order)}
        return np.array([position.get(name, 0) for name in names], np.int64)
    numbers = {name: _number(name) for name in used}
    if all(number.is_integer() for number in numbers.values()):
        return as_labels([numbers.get(name, 0) for name in names], where)
    if order is not None:
        raise InputError(
            f"{where} has the class {listing(repr(name) for name in used if name not in order)}, "
            f"which is not among {listing(order, 12)}. Rename it, or list it in --classes."
        )
    # Among numbers, "N/A" or "1.5" is a slip. Taken as a name, it would renumber the rest.
    if 2 * sum(map(math.isfinite, numbers.values())) >= len(used):
        words = listing(repr(name) for name in used if not numbers[name].is_integer())
        raise InputError(
            f"{where} has numbers as labels, but also {words}. "
            "Remove that, or give every class in order with --classes."
        )
    return None


def parse_classes(classes: str | Path | Sequence[str]) -> tuple[str, ...]:
    """Class names from a sequence, from `a,b,c`, or from a file with one on each line."""
    if isinstance(classes, str) and "," in classes and not classes.endswith(".txt"):
        classes = classes.split(",")
    elif isinstance(classes, str | Path):
        classes = [line for line in read_text(Path(classes)).splitlines() if line.strip()]
    names = tuple(str(name).strip() for name in classes)
    if not names or not all(names):
        raise InputError("--classes is empty or holds an empty name. List the classes in order.")
    if len(set(names)) < len(names):
        repeated = sorted({name for name in names if names.count(name) > 1})
        raise InputError(f"--classes repeats {listing(repeated)}. Give each class its own name.")
    return names
