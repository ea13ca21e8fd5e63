"""Stop a run that would pass over files of labels, whether of boxes or of masks."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from urllib.parse import quote

from neurogauge.data.readers.file_names import is_image
from neurogauge.data.readers.folders import entries_in, files_under
from neurogauge.data.readers.layouts import Layout, above, is_split
from neurogauge.runtime.errors import InputError, listing
from neurogauge.runtime.files import MAX_TEXT_BYTES

LABEL_WORDS = re.compile(
    r"label|annot|mask|segm|semantic|panoptic|bbo?x|boxes|ground.?truth|trimap|gtfine|gtcoarse"
    r"|(?<![a-z])(gts?|anns?|anno|segs?|xmls?|jsons?)(?![a-z])",
    re.IGNORECASE,
)
_IMAGE_WORD = re.compile(r"leftimg8bit|img_dir|images?|imgs?|jpe?gs?|photos?|pictures?|frames?|rgb")
_IMAGE_ENDING = re.compile(r"[-_](leftImg8bit|image|img|sat|rgb)$", re.IGNORECASE)
_ABOUT = re.compile(r"readme|licen[cs]e|copying|notice|citation|changelog", re.IGNORECASE)
_TEXTS = frozenset({".csv", ".json", ".jsonl", ".ndjson", ".odgt", ".tsv", ".txt", ".xml"})
_OWN = _TEXTS | {".geojson", ".h5", ".mat", ".npy", ".npz", ".pkl", ".pts", ".roi", ".yaml"}
_RECORDS = frozenset({".record", ".tfrecord", ".tfrecords"})
_GEOMETRY = re.compile(
    r"[xy]_?(min|max)|b(nd|ounding)?_?box|box(es)?\b|box_2d|polygon|segmentation|\brle\b|<loc_?\d"
    r"|coordinates|\bpoints\b|regions?\b|encodedpixels|shape_attributes|\bx1\b|\bmask"
    r"|<ellipse|\b(left\W+top|c?x\W+c?y\W+w(idth)?)\b|[xy]_?cent(er|re)|cent(er|re)_?[xy]",
    re.IGNORECASE,
)
_PARTS = re.compile(
    r"^objects$|^instances$|box|annot|segm|polygon|^[xy]_?min$|(?<!attention_)(?<!pixel_)mask"
    r"|\.(json|xml|txt|npy)$",
    re.IGNORECASE,
)
_ROW_OF_NUMBERS = re.compile(r".*?(?:[\s,;]+-?\d[\d.e-]*){4}")
_HEAD_BYTES = 2**20
_MOST_LISTS = 32  # A folder with more files than this has one for each image.

# What marks each format in a file's text. The first that fits is the one.
_FORMATS = {
    "Label Studio's own format": r'"(original_width|from_name)\\?"',
    "COCO's panoptic JSON": r'"segments_info"',
    "Datumaro's JSON": r'"label_id"',
    "LabelMe's JSON": r'"shapes"\s*:',
    "CreateML's JSON": r'(?s)\A\s*\[\s*\{.*?"(coordinates|annotations?)"\s*:',
    "COCO's results": r'(?s)\A\s*\[\s*\{.*?"image_id"',
    "COCO's JSON": r'"(annotations|images)"\s*:\s*\[\s*\{|"categories"\s*:\s*\[[^]]*"supercat',
    "Ultralytics' NDJSON": r'"type"\s*:\s*"dataset"',
    "PaliGemma's or Florence's JSON Lines": r"<loc_?\d+>",
    "VIA's regions": r"shape_attributes",
    "Hugging Face's metadata": r'"objects"\s*:\s*\{',
    "CVAT's XML": r"<annotations[\s>]",
    "VOC's XML": r"<annotation[\s>]",
    "Open Images' CSV": r"\AImageID,",
    "TensorFlow's CSV": r"\A[^\n]*xmin",
    "RetinaNet's CSV": r"\A[^\n,]+\.\w+(,[\d.]+){4},",
    "Keras' list of boxes": r"\A[^\n]+\.\w+ ([\d.]+,){4}",
    "DOTA's oriented boxes": r"\A(\w+:.*\s+)*(-?[\d.]+ ){8}[A-Za-z]",
    "KITTI's text": r"\A[A-Za-z]\w*( -?[\d.]+){14}",
    "YOLO's text": r"\A\s*\d+( +-?[\d.e-]+){4}",
}


def format_of(file: str | Path) -> str:
    """The name of the format that a file seems to be in, or nothing."""
    if (suffix := _suffix(file)) not in _TEXTS:
        return "TFRecord" if suffix in _RECORDS else ""
    text = _head(file)
    return next((name for name, mark in _FORMATS.items() if re.search(mark, text)), "")


def refuse_unread(images: Sequence[str], named: Path, kind: str, cure: str) -> None:
    """The `images` are about to be taken for unlabelled. `named` is what the user gave."""
    stems = {Path(image).stem for image in images}
    stems |= {_IMAGE_ENDING.sub("", stem) for stem in stems}
    folders = dict.fromkeys(Path(image).parent for image in images)
    within = list(files_under(str(named), ())) if named.is_dir() else []
    within += [file for folder in folders for file in _files_in(folder)]
    unread = [f for f in dict.fromkeys(within) if _is_labels(f, stems, named.is_dir())]
    if named.is_dir():
        unread += [f for f in within if is_image(f) and _is_mask(f, stems)]
    for folder in folders:
        unread += labels_around(folder, stems)
    if unread := list(dict.fromkeys(unread)):
        seeming = format_of(unread[0])
        raise InputError(
            f"The images of {named} seem to have labels{f' in {seeming}' if seeming else ''}, "
            f"which cannot be read as their {kind}: {listing(unread, 3)}. {cure} "
            "To go without labels, put the images in a folder of their own."
        )


def refuse_parts(names: Iterable[str], where: str, kind: str, cure: str) -> None:
    """`names` are of the columns, arrays or members that lie unread beside images."""
    if unread := [name for name in names if _PARTS.search(name)]:
        raise InputError(
            f"{where} seems to have labels, which cannot be read as its {kind}: "
            f"{listing(unread, 3)}. {cure}"
        )


def refuse_mismatches(layout: Layout, suffix: str, bare: Sequence[str]) -> None:
    """The `bare` images have no file of labels with this suffix, and would have no object."""
    every, stems = layout.images_by_stem(), {Path(image).stem for image in bare}
    strays = [f for stem, f in layout.labels_by_stem(suffix).items() if stem not in every]
    others = [f for f in files_under(str(layout.images), ()) if _suffix(f) not in _OWN]
    odd = {Path(file).stem: file for file in others if not is_image(file)}
    paired = (file for file in strays if Path(file).stem in odd)
    if lost := [odd[Path(file).stem] for file in paired if _is_own_format(file, suffix)]:
        raise InputError(
            f"{listing(lost, 3)} has labels, but is no type of image that we read. "
            "Convert it to PNG or JPEG."
        )
    if not bare:
        return
    if strays := [file for file in strays if _is_own_format(file, suffix)]:
        raise InputError(
            f"No image in {layout.images} goes with {listing(strays, 3)}, while "
            f"{listing(bare, 3)} would count as having no object. Give each file its image's "
            "name, or remove it if its image is gone."
        )
    near = dict.fromkeys([*layout.label_files, *files_under(str(layout.images), ())])
    unread = [f for f in near if _suffix(f) in _TEXTS - {suffix} and _owner(f, stems)]
    if layout.labels != layout.images:  # Or of the same kind, but in the wrong place.
        beside = (image.rpartition(".")[0] + suffix for image in bare)
        unread += filter(os.path.isfile, beside)
    if unread:
        raise InputError(
            f"{listing(unread, 3)} would be left unread, and its image count as having no object. "
            f"The other images have {suffix} files in {layout.labels}: give this one the same."
        )


def _is_own_format(file: str, suffix: str) -> bool:
    kinds = {".txt": ("YOLO",), ".xml": ("VOC",), ".json": ("LabelMe", "CreateML")}
    return format_of(file).startswith(kinds[suffix])


def labels_around(folder: Path, stems: set[str]) -> Iterator[str]:
    """Labels outside the folder: in one that mirrors it, or in a file that lists its images."""
    side, below, own = folder, Path(), _name_of(folder)
    for _ in range(3):
        name, parent = _name_of(side), above(side)
        if not os.access(parent, os.R_OK):
            return
        entries = [entry for entry in entries_in(str(parent)) if entry.name != name]
        subject = _IMAGE_WORD.sub("", name.lower()).strip("-_ ")  # The val of val_images.
        holds_images = not subject or name == "image_2" or (name == "data" and side == folder)
        files = [entry.path for entry in entries if not entry.is_dir()]
        for entry in entries:
            if entry.is_dir() and LABEL_WORDS.search(entry.name) and os.access(entry, os.R_OK):
                is_its = holds_images or entry.name.lower().startswith(subject)
                is_its = is_its or subject in _words(entry.name.lower())
                if is_its and (mirror := Path(entry.path) / below).is_dir():
                    yield from (f for f in files_under(str(mirror), ()) if _owner(f, stems))
                files += list(_files_in(Path(entry.path)))[:_MOST_LISTS]
        for file in [f for f in files if _suffix(f) in _TEXTS][: 8 * _MOST_LISTS]:
            # Names such as 001.jpg recur, so a file must be of this folder, or name it.
            is_its = holds_images or subject in _words(file.lower())
            may_be = _is_of_split(file, name / below) or "lvis" in _words(file)  # It mixes COCO's.
            if may_be and _lists(file, stems, "" if is_its else own):
                yield file
        if holds_images:
            return
        side, below = parent, name / below


def _name_of(folder: Path) -> str:
    return Path(os.path.normpath(folder.absolute())).name


def _words(file: str) -> list[str]:
    return re.split(r"[\W_]+", Path(file).stem)


def _is_of_split(file: str, folders: Path) -> bool:
    """False if its name has one split in it, and the folders' names only others."""
    theirs, ours = (
        {word.lower()[:3] for name in names for word in _words(name) if is_split(word)}
        for names in ([file], folders.parts)
    )
    return not theirs or not ours or not theirs.isdisjoint(ours)


def _lists(file: str, stems: set[str], folder: str = "") -> bool:
    """Whether a file has boxes for these images. It must place them in the `folder`, if given."""
    if _suffix(file) not in _TEXTS or _ABOUT.match(Path(file).name):
        return False
    is_coco = _suffix(file) == ".json" and format_of(file) == "COCO's JSON"
    text = _head(file, MAX_TEXT_BYTES if is_coco else _HEAD_BYTES)  # Its images may come last.
    if is_coco or folder:
        marks = [f"{folder}/"] if folder else ['"', "/", "\\"]
        some = {
            form for stem in sorted(stems)[:: len(stems) // 16 + 1] for form in (stem, quote(stem))
        }
        if not any(f"{mark}{stem}." in text for stem in some for mark in marks):
            return False
        return '"bbox"' in text or '"segmentation"' in text if is_coco else _has_geometry(text)
    names = [word.strip().rpartition(".")[0] for word in re.split(r"""[\\/"'<>,;\t\n=]""", text)]
    cells = re.findall(r"(?m)^[^,\s]+", text)  # The first of a row, with an extension or not.
    first_cells = [*cells, *(Path(cell[-255:]).stem for cell in cells)]
    return not stems.isdisjoint([*names, *first_cells]) and _has_geometry(text)


def _is_labels(file: str, stems: set[str], is_inside: bool) -> bool:
    """`is_inside` the folder that was named, where labels can only be of these images."""
    name, suffix = Path(file).name, _suffix(file)
    if suffix in _OWN and _owner(file, stems):
        return True
    if not is_inside or _ABOUT.match(name):
        return _lists(file, stems)
    if suffix in _RECORDS or (suffix in _OWN - _TEXTS and LABEL_WORDS.search(name)):
        return True
    if suffix not in _TEXTS:
        return False
    is_named = LABEL_WORDS.search(name) and re.search(r"\d[,; ]+\d", _head(file))
    return bool(is_named or "annotation" in name.lower() or format_of(file)) or _lists(file, stems)


def _is_mask(file: str, stems: set[str]) -> bool:
    """An image that is named after another, with a word such as mask."""
    stem = Path(file).stem
    rest = re.fullmatch(r"(.+?)[-_.]((?:mask|label|seg|gt|ann)[a-z]*\d*)", stem, re.IGNORECASE)
    first = re.fullmatch(r"(?:mask|label|seg|gt)[-_](.+)", stem, re.IGNORECASE)
    if (found := rest or first) is None:
        return False
    return any(f"{start}{found[1]}" in stems for start in ("", "image_", "img_"))


def _owner(file: str, stems: set[str]) -> bool:
    """Whether it is named after one of the images, perhaps with a word before or after."""
    stem = Path(file).stem
    if stem in stems:
        return True
    shorter = (stem[: cut.start()] for cut in re.finditer(r"[-_.](?=[A-Za-z])", stem))
    return any(one in stems for one in (*shorter, re.sub(r"^(gt|mask|label)[-_]", "", stem)))


def _has_geometry(text: str) -> bool:
    lines = text[:2000].splitlines()[:3]
    is_bare = lines and re.search(r"\.[A-Za-z]{3,4}\b", lines[0])  # It has no header.
    return bool(_GEOMETRY.search(text) or (is_bare and any(map(_ROW_OF_NUMBERS.match, lines))))


def _files_in(folder: Path) -> Iterable[str]:
    return [entry.path for entry in entries_in(str(folder)) if not entry.is_dir()]


def _suffix(file: str | Path) -> str:
    return Path(file).suffix.lower()


def _head(file: str | Path, size: int = _HEAD_BYTES) -> str:
    try:
        with Path(file).open("rb") as stream:
            raw = stream.read(min(size, Path(file).stat().st_size))
    except OSError:
        return ""
    return raw.replace(b"\0", b"").decode(errors="ignore").lstrip("\ufeff")  # UTF-16 too.
