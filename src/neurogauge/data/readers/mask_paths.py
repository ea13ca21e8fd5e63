"""Tell which layout of masks a file or a folder is in."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from neurogauge.data.readers.cityscapes import open_cityscapes
from neurogauge.data.readers.class_lists import YAML, read_yaml
from neurogauge.data.readers.coco import is_coco
from neurogauge.data.readers.folders import entries_in
from neurogauge.data.readers.layouts import (
    IMAGE_FOLDERS,
    Layout,
    above,
    is_split,
    layouts,
    only_split,
    splits_in,
    subfolders,
)
from neurogauge.data.readers.legends import semantic_yaml
from neurogauge.data.readers.mask_folders import (
    MASK_FOLDERS,
    is_mask,
    open_masks,
    open_masks_beside,
)
from neurogauge.data.readers.mask_lists import LISTS, open_mask_list, pairs_in
from neurogauge.data.readers.numpy_files import open_npz_annotated
from neurogauge.data.readers.polygons import open_labelme, open_yolo_polygons
from neurogauge.data.readers.voc import image_set
from neurogauge.data.source import Source
from neurogauge.runtime.errors import InputError

MASK_FORMATS = "Give a folder that has images/ beside masks/, with a PNG for each image."
_BRUSH = re.compile(r"task-\d+-annotation-\d+-by-.*\.(png|npy)")
_HINT = re.compile("mask|seg|label|annot|truth|^gt|instance|panoptic", re.IGNORECASE)
# The names of folders that pair up, such as val/ with valannot/, or val_images/ with val_masks/.
_OF_IMAGES = re.compile(r"[-_ ]?(images?|imgs?)$")
_OF_MASKS = re.compile(r"[-_ ]?(masks?|annot|annotations?|labels?|gt)$")


def open_mask_path(path: Path) -> Source | None:
    """None if there are no masks."""
    if path.is_dir():
        return _open_folder(path)
    suffix = path.suffix.lower()
    if suffix == ".txt" and above(path.parent).absolute().name.lower() == "imagesets":
        if found := _holding(above(above(path.parent))):
            return open_masks(str(path), found, image_set(path, found))
    elif suffix in LISTS:
        return open_mask_list(path)
    elif suffix == ".npz":
        return open_npz_annotated(path, "masks")
    elif suffix in YAML:
        raise InputError(
            f"Name a split's folder of images as the data. {path} is found from there."
        )
    elif suffix != ".json":
        return None
    _refuse_by_name([path])
    raise InputError(f"{path} leads to no masks that we read. {MASK_FORMATS}")


def _open_folder(folder: Path) -> Source | None:
    name = str(folder)
    if source := open_cityscapes(folder):
        return source
    if not (splits := splits_in(folder)) and (found := _holding(folder)):
        return open_masks(name, found)
    texts = [Path(e.path) for e in entries_in(name) if e.name.endswith(".txt") and e.is_file()]
    if lists := [file for file in texts[:16] if _is_list(file)]:
        return open_mask_list(only_split(folder, lists))
    if splits:
        return _open_folder(only_split(folder, splits))
    own = next(iter(subfolders(folder, IMAGE_FOLDERS)), folder)
    beside, near = Layout(own, own, folder), layouts(folder, MASK_FOLDERS)
    _refuse_by_name(map(Path, beside.label_files), brushes_only=True)
    if source := open_masks_beside(name, beside):
        return source
    for layout in (*near, beside):
        if layout.image_files and (
            source := open_labelme(name, layout) or open_yolo_polygons(name, layout)
        ):
            return source
    _refuse_other_folders(folder)
    files = [entry.path for entry in entries_in(name)]
    _refuse_by_name(map(Path, files + [file for one in near for file in one.label_files]))
    return None


def _holding(folder: Path) -> Layout | None:
    """The likeliest layout that has masks."""
    for layout in (*layouts(folder, _mask_folders(folder)), *_siblings(folder)):
        if any(map(is_mask, layout.label_files)):
            _refuse_by_name(map(Path, layout.label_files), brushes_only=True)
            return layout
    return None


def _is_list(file: Path) -> bool:
    try:
        return bool(pairs_in(file))
    except InputError:  # Such as a note in another encoding.
        return False


def _root_of(folder: Path) -> Path | None:
    """The folder that holds images/, if this is it or lies up to two below it."""
    places = (folder, above(folder), above(above(folder)))
    return next((p for p in places if os.access(p, os.R_OK) and subfolders(p, IMAGE_FOLDERS)), None)


def _mask_folders(folder: Path) -> tuple[str, ...]:
    """Ultralytics' data.yaml may name the folder."""
    if root := _root_of(folder):
        yaml = semantic_yaml(above(root) if is_split(root.absolute().name) else root)
        if yaml and (named := read_yaml(yaml).get("masks_dir")):
            return str(named).lower(), *MASK_FOLDERS
    return MASK_FOLDERS


def _refuse_other_folders(folder: Path) -> None:
    """Those whose names only hint at masks may hold objects' numbers, or a model's answers."""
    if not (root := _root_of(folder)):
        return
    names = [entry.name.lower() for entry in entries_in(str(root)) if _HINT.search(entry.name)]
    for layout in layouts(folder, names):
        if any(map(is_mask, layout.label_files)):
            raise InputError(
                f"{layout.labels} seems to hold masks. If they give the true class of each pixel, "
                "and not the number of its object, call that folder masks/."
            )


def _siblings(folder: Path) -> list[Layout]:
    root, own = above(folder), Path(os.path.normpath(folder.absolute())).name.lower()
    if not os.access(root, os.R_OK):
        return []
    others = {e.name.lower(): root / e.name for e in entries_in(str(root)) if e.is_dir()}

    def are_a_pair(images: str, masks: str) -> bool:
        stem = _OF_MASKS.sub("", masks)
        return stem not in ("", masks) and stem in (images, _OF_IMAGES.sub("", images))

    return [
        *(Layout(folder, other, root) for n, other in others.items() if are_a_pair(own, n)),
        *(Layout(other, folder, root, True) for n, other in others.items() if are_a_pair(n, own)),
    ]


def _refuse_by_name(files: Iterable[Path], brushes_only: bool = False) -> None:
    """Exports that hold regions, in a form that we do not read."""
    cure = "Save one PNG of class numbers for each image, in masks/ beside images/."
    for file in files:
        if _BRUSH.fullmatch(file.name):
            raise InputError(
                f"{file} is from Label Studio's brush export, which has a file for each region and "
                f"does not name its image. {cure}"
            )
        if brushes_only or file.suffix.lower() != ".json" or not file.is_file():
            continue
        if is_coco(file):
            raise InputError(
                f"{file} is COCO's JSON, whose outlines are not read as masks. {cure} "
                "Or export YOLO's polygons."
            )
        with file.open("rb") as stream:
            if re.search(rb'"(brush|polygon)labels"', stream.read(2**20)):
                raise InputError(f"{file} is Label Studio's JSON, which is not read. {cure}")
