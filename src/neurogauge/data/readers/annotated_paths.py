"""Tell which format of boxes or masks a file or a folder is in."""

from pathlib import Path

from neurogauge.data.annotations import Kind
from neurogauge.data.readers.coco import is_coco, open_coco
from neurogauge.data.readers.file_names import is_image
from neurogauge.data.readers.layouts import layouts, only_split, splits_in
from neurogauge.data.readers.mask_folders import MASK_FOLDERS, open_masks
from neurogauge.data.readers.yolo import open_yolo
from neurogauge.data.source import Source


def open_annotated(path: Path, kind: Kind) -> Source | None:
    """None if there are no annotations."""
    if not path.is_dir():
        return open_coco(path) if path.suffix.lower() == ".json" and kind == "boxes" else None
    if splits := splits_in(path):
        return open_annotated(only_split(path, splits), kind)
    if kind == "masks":
        found = [one for one in layouts(path, MASK_FOLDERS) if any(map(is_image, one.label_files))]
        return open_masks(str(path), found[0]) if found else None
    if found := layouts(path, ("labels",)):
        return open_yolo(str(path), found[0])
    files = list(filter(is_coco, sorted(path.glob("*.json"))))
    return open_coco(only_split(path, files)) if files else None
