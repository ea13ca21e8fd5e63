"""Pascal VOC's XML files: one for each image, with its objects by name."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from neurogauge.data.readers.annotated import BoxFiles, Entry
from neurogauge.data.readers.box_checks import as_boxes, inside
from neurogauge.data.readers.layouts import Layout
from neurogauge.runtime.errors import InputError, listing, reason, warn
from neurogauge.runtime.files import existing_file, read_text

VOC_FOLDERS = ("annotations", "labels", "xmls", "xml")


class _Page(NamedTuple):
    size: tuple[int, int] | None
    names: list[str]
    corners: list[tuple[float, ...]]
    difficult: list[bool]


def open_voc(name: str, layout: Layout, images: Mapping[str, str] | None = None) -> BoxFiles:
    """`images` are by their stem, and by default all that the layout has."""
    files = layout.labels_by_stem(".xml")
    if images is None:
        every = layout.images_by_stem()
        kept = {stem: image for stem, image in every.items() if stem in files}
        images = kept if layout.from_labels and kept else every
    missing = [image for stem, image in images.items() if stem not in files]
    if len(missing) == len(images):
        raise InputError(
            f"No XML file in {layout.labels} matches an image of {name}. "
            f"The boxes of {missing[0]} belong in a file named {Path(missing[0]).stem}.xml."
        )
    if missing:
        warn(f"With no XML file, these images count as having no object: {listing(missing, 3)}.")
    pages = {
        stem: _read(Path(files[stem]), image) if stem in files else _Page(None, [], [], [])
        for stem, image in images.items()
    }
    names = sorted({label for page in pages.values() for label in page.names})
    numbers, entries = {label: n for n, label in enumerate(names)}, []
    for stem, (size, labels, corners, difficult) in pages.items():
        file = files.get(stem, layout.labels)
        where = f"{images[stem]} in {file}"
        boxes = as_boxes(corners, [numbers[label] for label in labels], where, difficult)
        entries.append(
            Entry(images[stem], inside(boxes, size, where) if size else boxes, file, size)
        )
    source = BoxFiles(name, entries, tuple(names) or None)
    source.names_only = True
    return source


def image_set(path: Path, layout: Layout) -> dict[str, str]:
    """The images that a file under ImageSets/ names, by their stem."""
    every = layout.images_by_stem()
    stems = [line.split()[0] for line in read_text(path).splitlines() if line.strip()]
    if not stems:
        raise InputError(f"{path} is empty. List the images' names in it, one on each line.")
    if missing := [stem for stem in stems if stem not in every]:
        raise InputError(
            f"{path} lists {listing(missing, 3)}, which {layout.images} does not hold. "
            "List each image's name without its extension."
        )
    return {stem: every[stem] for stem in stems}


def _read(file: Path, image: str) -> _Page:
    try:
        root = ElementTree.fromstring(existing_file(file).read_bytes())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{file} is not valid XML ({reason(error)}). Save it as UTF-8.") from error
    if root.tag != "annotation":
        raise InputError(f"{file} is not VOC's XML: it starts with <{root.tag}>, not <annotation>.")

    def number(element: ElementTree.Element, key: str, default: str = "") -> float:
        text = (element.findtext(key) or "").strip() or default
        try:
            return float(text)
        except ValueError as error:
            raise InputError(
                f"{file}, for {image}, has '{text}' as its {key}. Give it a number."
            ) from error

    height, width = (number(root, f"size/{side}", "0") for side in ("height", "width"))
    stated = height.is_integer() and width.is_integer() and height and width
    page = _Page((int(height), int(width)) if stated else None, [], [], [])
    for one in root.findall("object"):  # The parts of a person lie deeper.
        if not (label := (one.findtext("name") or "").strip()):
            raise InputError(f"An object in {file}, for {image}, has no name. Give it its class.")
        x1, y1, x2, y2 = (number(one, f"bndbox/{key}") for key in ("xmin", "ymin", "xmax", "ymax"))
        page.names.append(label)
        page.corners.append((x1 - 1, y1 - 1, x2, y2))  # Pixels count from 1, and both ends are in.
        page.difficult.append(number(one, "difficult", "0") != 0)
    return page
