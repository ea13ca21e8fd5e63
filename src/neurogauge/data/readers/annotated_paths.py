"""Tell which format of boxes or masks a file or a folder is in."""

from pathlib import Path

from neurogauge.data.annotations import Kind
from neurogauge.data.readers.class_lists import CLASS_LISTS, YAML, read_yaml
from neurogauge.data.readers.coco import is_coco, open_coco
from neurogauge.data.readers.file_names import is_image, is_litter
from neurogauge.data.readers.folders import entries_in, open_folder
from neurogauge.data.readers.layouts import (
    Layout,
    above,
    layouts,
    only_split,
    splits_in,
    subfolders,
)
from neurogauge.data.readers.mask_paths import MASK_FORMATS, open_mask_path
from neurogauge.data.readers.numpy_files import open_npz_annotated
from neurogauge.data.readers.voc import VOC_FOLDERS, image_set, open_voc
from neurogauge.data.readers.yolo import open_yolo
from neurogauge.data.source import Source
from neurogauge.runtime.errors import InputError, listing

FORMATS = {
    "boxes": "Give a COCO JSON file, a YOLO folder (images/ beside labels/) or a VOC folder.",
    "masks": MASK_FORMATS,
}


def open_annotated(path: Path, kind: Kind) -> Source | None:
    """None if there are no annotations."""
    if kind == "masks":
        return open_mask_path(path)
    if path.is_dir():
        return _open_folder(path, kind)
    suffix = path.suffix.lower()
    if suffix == ".txt" and above(path.parent).absolute().name.lower() == "imagesets":
        root = above(above(path.parent))
        if found := _holding(root, VOC_FOLDERS, kind):
            return open_voc(str(path), found, image_set(path, found))
    elif suffix == ".npz":
        return open_npz_annotated(path, kind)
    elif kind == "boxes" and suffix == ".json":
        return open_coco(path)
    elif kind == "boxes" and suffix in YAML:
        return _open_yaml(path)
    elif suffix not in (".json", *YAML):
        return None
    raise InputError(f"{path} leads to no {kind} that we read. {FORMATS[kind]}")


def _open_folder(folder: Path, kind: Kind, class_list: Path | None = None) -> Source | None:
    name = str(folder)
    if splits := splits_in(folder):
        split = only_split(folder, splits)
        return _open_folder(split, kind, class_list) or _open_coco_in(folder, kind)
    for layout in layouts(folder, ("labels",)):
        if layout.labels_by_stem(".txt"):
            return open_yolo(name, layout, class_list)
    if source := _open_coco_in(folder, kind):
        return source
    if found := _holding(folder, VOC_FOLDERS, kind):
        return open_voc(name, found)
    own = next(iter(subfolders(folder, ("images", "obj_train_data"))), folder)
    beside = Layout(own, own, folder)
    if not beside.image_files:
        return None
    if beside.labels_by_stem(".xml"):
        return open_voc(name, beside)
    stems = {file.rpartition(".")[0] for file in beside.image_files}
    texts = beside.labels_by_stem(".txt").values()
    if any(file[:-4] in stems or Path(file).name in CLASS_LISTS for file in texts):
        return open_yolo(name, beside, class_list)
    if empty := layouts(folder, ("labels", "annotations")):
        raise InputError(f"{empty[0].labels} holds no boxes that we read. {FORMATS[kind]}")
    return None


def _holding(folder: Path, names: tuple[str, ...], kind: Kind) -> Layout | None:
    """The first layout that has masks, or VOC's boxes."""
    for layout in layouts(folder, names):
        files = layout.label_files
        if any(is_image(f) if kind == "masks" else f.lower().endswith(".xml") for f in files):
            return layout
    return None


def _open_coco_in(folder: Path, kind: Kind) -> Source | None:
    places = [folder, *subfolders(folder, ("annotations",))] if kind == "boxes" else []
    files = [f for place in places for f in sorted(place.glob("*.json")) if not is_litter(f.name)]
    files = list(filter(is_coco, files))
    return open_coco(only_split(folder, files)) if files else None


def _open_yaml(path: Path) -> Source:
    """Its paths may start from `path`, from the file's folder, or from a folder below that."""
    stated, here = read_yaml(path), path.parent
    roots = [here / str(stated.get("path", "")), here]
    given = [stated.get(key) or [] for key in ("train", "val", "test")]
    parts = [str(p).replace("\\", "/") for v in given for p in (v if isinstance(v, list) else [v])]
    found = []
    for part in dict.fromkeys(parts):
        places = [*(root / part for root in roots), here / part.removeprefix("../")]
        found += [place for place in places if place.is_dir()][:1]
    if parts and not found:
        raise InputError(
            f"{path} names {listing(parts)}, but there is no such folder near it. "
            "Name a split's folder of images as the data."
        )
    folder = only_split(path, found or [here])
    if not (source := _open_folder(folder, "boxes", path)):
        raise InputError(f"{folder}, which {path} names, has no boxes. {FORMATS['boxes']}")
    return source


def open_unannotated(folder: Path, kind: Kind) -> Source:
    """Images alone, whether in the folder itself or in the only one below it."""
    below = [entry.name for entry in entries_in(str(folder)) if entry.is_dir()]
    source = open_folder(folder)
    if len(below) > 1:
        raise InputError(
            f"{folder} holds {listing(below)}, but no {kind} that we read. {FORMATS[kind]} "
            "To go without labels, name one folder of images."
        )
    source.labels = source.class_names = None
    return source
