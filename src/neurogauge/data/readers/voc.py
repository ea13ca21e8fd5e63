"""Pascal VOC's XML files: one for each image, with its objects by name."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

from neurogauge.data.readers.annotated import BoxFiles
from neurogauge.data.readers.box_checks import Corners, is_set, turned
from neurogauge.data.readers.label_files import read_xml
from neurogauge.data.readers.layouts import Layout
from neurogauge.data.readers.named_boxes import Page, Shape, named_boxes, own_files
from neurogauge.runtime.errors import InputError, listing
from neurogauge.runtime.files import read_text

VOC_FOLDERS = ("annotations", "labels", "xmls", "xml")
# What a writer adds to a box's first corner, and to its last.
_FROM_ONE, _FROM_ZERO, _ROBOFLOW = (1, 0), (0, 0), (1, 1)


class _Object(NamedTuple):
    name: str
    corners: Corners  # As written.
    degrees: float
    crowd: bool


class _File(NamedTuple):
    size: tuple[int, int] | None
    objects: list[_Object]
    added: tuple[int, int] | None  # If the file shows which tool wrote it.


def open_voc(name: str, layout: Layout, images: Mapping[str, str] | None = None) -> BoxFiles:
    """`images` are by their stem, and by default all that the layout has."""
    files = own_files(layout, ".xml", images)
    read = {image: _read(Path(file), image) for image, file in files.items() if file}
    unsigned = (one for file in read.values() if file.added is None for one in file.objects)
    usual = _FROM_ZERO if any(0 in one.corners[:2] for one in unsigned) else _FROM_ONE
    pages = {image: Page(layout.labels, None, []) for image in files}
    for image, (size, objects, added) in read.items():
        first, last = added or usual
        shapes = [
            Shape(label, turned((x1 - first, y1 - first, x2 - last, y2 - last), angle, size), crowd)
            for label, (x1, y1, x2, y2), angle, crowd in objects
        ]
        pages[image] = Page(str(files[image]), size, shapes)
    return named_boxes(name, pages)


def image_set(path: Path, layout: Layout) -> dict[str, str]:
    """The images that a file under ImageSets/ names, by their stem."""
    every = layout.images_by_stem()
    lines = [line.strip().strip('"') for line in read_text(path).splitlines() if line.strip()]
    # A class's own list has a flag after each name.
    stems = [line if line in every else line.split()[0] for line in lines]
    if not stems:
        raise InputError(f"{path} is empty. List the images' names in it, one on each line.")
    if missing := [stem for stem in stems if stem not in every]:
        raise InputError(
            f"{path} lists {listing(missing, 3)}, which {layout.images} does not hold. "
            "List each image's name without its extension."
        )
    return {stem: every[stem] for stem in stems}


def _read(file: Path, image: str) -> _File:
    root = read_xml(file)
    if root.tag != "annotation":
        raise InputError(f"{file} is not VOC's XML: it starts with <{root.tag}>, not <annotation>.")

    def number(text: str | None, key: str) -> float:
        try:
            return float(text or "")
        except ValueError as error:
            raise InputError(
                f"{file}, for {image}, has '{text or ''}' as its {key}. Give it a number."
            ) from error

    objects = []
    for one in _objects_in(root, file):
        label = _text(one, "name")
        if one.find("bndbox") is None:
            form = "LabelMe's XML" if one.find("polygon/pt") is not None else "not VOC's XML"
            raise InputError(
                f"{file} is {form}: its {label} has no <bndbox>. Export the labels as COCO."
            )
        keys = ("xmin", "ymin", "xmax", "ymax")
        x1, y1, x2, y2 = (number(_text(one, f"bndbox/{key}"), key) for key in keys)
        more = {_text(a, "name"): _text(a, "value") for a in one.findall("attributes/attribute")}
        flags = _text(one, "difficult"), more.get("is_crowd")
        crowd = any(is_set(flag, f"{image} in {file}") for flag in flags)
        degrees = number(more.get("rotation") or "0", "rotation")
        objects.append(_Object(label, (x1, y1, x2, y2), degrees, crowd))
    height, width = (number(_text(root, f"size/{s}") or "0", s) for s in ("height", "width"))
    stated = height.is_integer() and width.is_integer() and height and width
    return _File((int(height), int(width)) if stated else None, objects, _added(root, objects))


def _objects_in(element: Element, file: Path) -> Iterator[Element]:
    """At any depth, but for those inside another, such as the parts of a person."""
    for child in element:
        if child.tag == "bndbox":
            raise InputError(
                f"{file} has a <bndbox> in <{element.tag}>. Put each box in an <object>."
            )
        yield from [child] if child.tag == "object" else _objects_in(child, file)


def _added(root: Element, objects: list[_Object]) -> tuple[int, int] | None:
    if _text(root, "source/database").startswith("roboflow") and _text(root, "path"):
        return _ROBOFLOW
    is_cvat = _text(root, "source/annotation") == _text(root, "source/image") == "Unknown"
    is_exact = any(not value.is_integer() for one in objects for value in one.corners)
    is_studio = _text(root, "owner/name") == "Label Studio"
    return _FROM_ZERO if is_cvat or is_studio or is_exact else None


def _text(element: Element, key: str) -> str:
    return (element.findtext(key) or "").strip()
