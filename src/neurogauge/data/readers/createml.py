"""CreateML's JSON: a list of images, each with its boxes by their centres."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from neurogauge.data.labels import label_text
from neurogauge.data.readers.annotated import BoxFiles
from neurogauge.data.readers.label_files import each_once, find_images, read_json
from neurogauge.data.readers.named_boxes import Page, Shape, named_boxes
from neurogauge.runtime.errors import InputError, reason


def open_createml(path: Path) -> BoxFiles:
    names, pages = zip(*_read(path), strict=True)
    images = each_once(find_images(names, path), path)
    return named_boxes(str(path), dict(zip(images, pages, strict=True)))


def createml_page(path: Path) -> Page:
    """Of the file that LabelImg writes for one image."""
    if len(found := _read(path)) != 1:
        raise InputError(f"{path} describes {len(found)} images. Name it as the data.")
    return found[0][1]


def _read(path: Path) -> Sequence[tuple[str, Page]]:
    try:
        return [
            (
                str(_either(one, "image", "imagefilename")),
                Page(path, None, list(map(_shape, _either(one, "annotations", "annotation")))),
            )
            for one in read_json(path)
        ]
    except InputError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is not as CreateML has it ({reason(error)}). Each entry needs an image and "
            "annotations, each with a label and the coordinates x, y, width and height."
        ) from error


def _either(entry: Any, key: str, other: str) -> Any:
    return entry[other if other in entry else key]


def _shape(one: Any) -> Shape:
    x, y, width, height = (float(one["coordinates"][key]) for key in ("x", "y", "width", "height"))
    corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    return Shape(label_text(one["label"]).strip(), corners)
