"""LabelMe's JSON files: one for each image. Each of its shapes becomes the box around it."""

import math
from pathlib import Path
from typing import Any

from neurogauge.data.labels import label_text
from neurogauge.data.readers.box_checks import around
from neurogauge.data.readers.label_files import read_json
from neurogauge.data.readers.named_boxes import Page, Shape
from neurogauge.runtime.errors import InputError, reason

Points = list[tuple[float, float]]


def labelme_page(path: Path) -> Page:
    whole = read_json(path)
    try:
        sides = whole.get("imageHeight"), whole.get("imageWidth")
        size = (int(sides[0]), int(sides[1])) if all(sides) else None
        objects: dict[Any, tuple[str, Points, bool]] = {}
        for number, shape in enumerate(whole["shapes"]):
            label, group = label_text(shape["label"]).strip(), shape.get("group_id")
            # The outlines of one group are the pieces of one object.
            is_whole = group is None or "rectangle" in (shape.get("shape_type") or "")
            difficult = bool((shape.get("flags") or {}).get("difficult") or shape.get("difficult"))
            key = number if is_whole else (label, group)
            objects.setdefault(key, (label, [], difficult))[1].extend(_points(shape))
        shapes = [
            Shape(None if label == "__ignore__" else label, around(points, size), difficult)
            for label, points, difficult in objects.values()
            if label != "_background_"
        ]
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is not as LabelMe writes it ({reason(error)}). It needs a list of shapes, "
            "each with a label and points."
        ) from error
    return Page(path, size, shapes)


def _points(shape: Any) -> Points:
    points, kind = [(float(x), float(y)) for x, y in shape["points"]], shape.get("shape_type")
    if kind == "circle":  # Its centre, and a point on it.
        (x, y), radius = points[0], math.dist(*points)
        return [(x - radius, y - radius), (x + radius, y + radius)]
    if kind == "mask":  # Its first pixel and its last.
        first, (x, y) = points
        return [first, (x + 1, y + 1)]
    return points[:1] if kind == "points" else points
