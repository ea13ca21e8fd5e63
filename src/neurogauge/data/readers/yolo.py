"""YOLO's text files: one for each image, with a row for each object."""

from collections.abc import Mapping
from pathlib import Path

from neurogauge.data.readers.annotated import BoxFiles, Entry
from neurogauge.data.readers.box_checks import as_boxes
from neurogauge.data.readers.class_lists import CLASS_LISTS, find_class_list, read_class_list
from neurogauge.data.readers.layouts import Layout
from neurogauge.runtime.errors import InputError, listing, warn
from neurogauge.runtime.files import read_text

_ROW = "Each row must be: class, centre x, centre y, width, height."
_MOST_SHARE = 1.5  # Anything larger is in pixels. Less is left to the check against the image.


def open_yolo(name: str, layout: Layout, class_list: Path | None = None) -> BoxFiles:
    images, texts = layout.images_by_stem(), layout.labels_by_stem(".txt")
    strays = [f for s, f in texts.items() if s not in images and Path(f).name not in CLASS_LISTS]
    unlabelled = [image for stem, image in images.items() if stem not in texts]
    if strays and 0 < len(unlabelled) < len(images) and layout.labels != layout.images:
        warn(
            f"No image in {layout.images} goes with {listing(strays, 3)}, while "
            f"{listing(unlabelled, 3)} will count as having no object. Check their names."
        )
    labels = {image: texts.get(stem) for stem, image in images.items()}
    class_list = class_list or find_class_list(layout.nearby(), with_yaml=True)
    return _source(name, labels, layout.labels, class_list)


def _source(
    name: str, labels: Mapping[str, str | None], folder: Path, class_list: Path | None
) -> BoxFiles:
    """`labels` has each image's text file, if there is one in `folder`."""
    if not any(labels.values()):
        first = Path(next(iter(labels)))
        raise InputError(
            f"No label file in {folder} matches an image of {name}. "
            f"The boxes of {first} belong in a file named {first.stem}.txt."
        )
    names = read_class_list(class_list)
    entries = []
    for image, file in labels.items():
        lines = read_text(Path(file)).splitlines() if file else []
        rows = [
            _row(cells, f"Line {number} of {file}, for {image},")
            for number, line in enumerate(lines, 1)
            if (cells := line.split())
        ]
        boxes = as_boxes([r[1:] for r in rows], [r[0] for r in rows], f"{image} in {file}")
        if names and rows and (most := boxes.classes.max()) >= len(names):
            raise InputError(
                f"A box of {image} in {file} has the class {most}, but {class_list} names only "
                f"classes 0 to {len(names) - 1}. Add the class, or fix the box."
            )
        entries.append(Entry(image, boxes, file or folder, in_shares=True))
    return BoxFiles(name, entries, names)


def _row(cells: list[str], where: str) -> tuple[float, float, float, float, float]:
    """The class and corners of a box, perhaps with a confidence after it, or of a polygon."""
    try:
        label, *values = map(float, cells)
    except ValueError as error:
        raise InputError(f"{where} is not all numbers: {' '.join(cells):.80}. {_ROW}") from error
    if len(values) < 4:
        raise InputError(f"{where} has only {len(cells)} numbers. {_ROW}")
    shares = values[: len(values) // 2 * 2]
    if (most := max(shares)) > _MOST_SHARE:
        raise InputError(
            f"{where} holds {most:g}, but YOLO's coordinates are shares from 0 to 1, not pixels. "
            "Divide x and width by the image's width, and y and height by its height."
        )
    if len(shares) > 4:
        return label, min(shares[::2]), min(shares[1::2]), max(shares[::2]), max(shares[1::2])
    x, y, width, height = shares
    return label, x - width / 2, y - height / 2, x + width / 2, y + height / 2
