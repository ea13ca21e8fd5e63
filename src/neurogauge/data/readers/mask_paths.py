"""Tell which layout of masks a file or a folder is in."""

from pathlib import Path

from neurogauge.data.readers.class_lists import YAML
from neurogauge.data.readers.file_names import is_image
from neurogauge.data.readers.layouts import Layout, above, layouts, only_split, splits_in
from neurogauge.data.readers.mask_folders import MASK_FOLDERS, open_masks
from neurogauge.data.readers.numpy_files import open_npz_annotated
from neurogauge.data.readers.voc import image_set
from neurogauge.data.source import Source
from neurogauge.runtime.errors import InputError

MASK_FORMATS = "Give a folder that has images/ beside masks/, with a PNG for each image."


def open_mask_path(path: Path) -> Source | None:
    """None if there are no masks."""
    if path.is_dir():
        if splits := splits_in(path):
            return open_mask_path(only_split(path, splits))
        found = _holding(path)
        return open_masks(str(path), found) if found else None
    suffix = path.suffix.lower()
    if suffix == ".txt" and above(path.parent).absolute().name.lower() == "imagesets":
        if found := _holding(above(above(path.parent))):
            return open_masks(str(path), found, image_set(path, found))
    elif suffix == ".npz":
        return open_npz_annotated(path, "masks")
    elif suffix not in (".json", *YAML):
        return None
    raise InputError(f"{path} leads to no masks that we read. {MASK_FORMATS}")


def _holding(folder: Path) -> Layout | None:
    found = layouts(folder, MASK_FOLDERS)
    return next((layout for layout in found if any(map(is_image, layout.label_files))), None)
