"""COCO's JSON file of images, categories and boxes."""

import json
import os
from pathlib import Path
from typing import Any

from neurogauge.data.readers.annotated import BoxFiles, Entry
from neurogauge.data.readers.box_checks import as_boxes, inside
from neurogauge.data.readers.class_lists import by_number
from neurogauge.data.readers.layouts import IMAGE_FOLDERS, subfolders
from neurogauge.runtime.errors import InputError, listing, reason
from neurogauge.runtime.files import read_text

_PARTS = ("images", "annotations", "categories")


def is_coco(path: Path) -> bool:
    """Whether it names COCO's parts. This is much quicker than parsing it."""
    text = read_text(path)
    return all(f'"{part}"' in text for part in _PARTS)


def open_coco(path: Path) -> BoxFiles:
    images, annotations, categories = _parts(path)
    listed = _by_id(images, "images", path)
    numbers, names = _classes(_by_id(categories, "categories", path), path)
    objects: dict[str, list[Any]] = {key: [] for key in listed}
    _by_id([one for one in annotations if one.get("id") is not None], "annotations", path)
    for one in annotations:
        if (key := _id(one, "image_id", "annotations", path)) not in objects:
            raise InputError(
                f"An annotation in {path} is of the image {key}, which is not among its images. "
                "List the image, or remove the annotation."
            )
        objects[key].append(one)
    files = _find([_file_name(image, path) for image in images], path)
    entries = [
        _entry(file, image, found, numbers, path)
        for file, image, found in zip(files, images, objects.values(), strict=True)
    ]
    source = BoxFiles(str(path), entries, names)
    source.names_only = not all(key == str(number) for key, number in numbers.items())
    return source


def _parts(path: Path) -> list[list[dict[str, Any]]]:
    text = read_text(path)
    try:
        whole = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON ({reason(error)}). Save it again.") from error
    parts: list[Any] = [whole.get(part) if isinstance(whole, dict) else None for part in _PARTS]
    for name, part in zip(_PARTS, parts, strict=True):
        if not isinstance(part, list) or not all(isinstance(one, dict) for one in part):
            raise InputError(
                f"{path} is not a COCO file of boxes: it has no list of {name}. "
                f"It must be an object with the lists {listing(_PARTS)}."
            )
    if not parts[0]:
        raise InputError(f"{path} lists no images. Export it again, with its images.")
    return parts


def _id(one: dict[str, Any], key: str, part: str, path: Path) -> str:
    """7, 7.0 and "7" are one id."""
    if (value := one.get(key)) is None:
        raise InputError(f"One of the {part} in {path} has no {key}: {one!s:.120}. Give it one.")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _by_id(ones: list[dict[str, Any]], part: str, path: Path) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for one in ones:
        if (key := _id(one, "id", part, path)) in found:
            raise InputError(
                f"Two {part} in {path} have the id {key}. Give each its own: "
                "files that are merged must be numbered anew."
            )
        found[key] = one
    return found


def _classes(
    categories: dict[str, dict[str, Any]], path: Path
) -> tuple[dict[str, int], tuple[str, ...] | None]:
    """Each id's class number, and the names. Ids that are not numbers are numbered in order."""
    numbered = all(key.isdecimal() for key in categories)
    numbers = {key: int(key) if numbered else n for n, key in enumerate(sorted(categories))}
    names = {
        numbers[key]: one.get("name") or ("" if numbered else key)
        for key, one in categories.items()
    }
    return numbers, by_number(names, path)


def _file_name(image: dict[str, Any], path: Path) -> str:
    name = image.get("file_name") or str(image.get("coco_url", "")).rpartition("/")[2]
    if not name:
        raise InputError(f"The image {image['id']} in {path} has no file_name. Give it one.")
    return str(name).replace("\\", "/")


def _find(names: list[str], path: Path) -> list[str]:
    """The images' paths, in the one folder near the file that holds most of them."""
    near, split = [path.parent], path.stem.rpartition("_")[2]
    if path.absolute().parent.name.lower() in ("annotations", "labels"):
        near.append(Path(os.path.normpath(path.parent / "..")))
    near += [found for folder in near for found in subfolders(folder, (*IMAGE_FOLDERS, "data"))]
    places = [*(folder / part for part in (split, path.stem) for folder in near), *near]
    places = list(filter(Path.is_dir, dict.fromkeys(places)))
    for given in (names, [name.rpartition("/")[2] for name in names]):
        tried = given[:: len(given) // 50 + 1]
        held = {place: sum((place / name).is_file() for name in tried) for place in places}
        if held[best := max(places, key=held.__getitem__)]:
            return _each_once([str(best / name) for name in given], path)
    raise InputError(
        f"The images of {path}, such as {names[0]}, are in none of {listing(places)}. "
        "Put them beside it, or in a folder named images."
    )


def _each_once(files: list[str], path: Path) -> list[str]:
    seen = set()
    for file in files:
        if file in seen:
            raise InputError(f"{path} lists {file} twice. List it once, with all its boxes.")
        seen.add(file)
    return files


def _entry(
    file: str, image: dict[str, Any], objects: list[Any], numbers: dict[str, int], path: Path
) -> Entry:
    where, corners, classes = f"{file} in {path}", [], []
    for one in objects:
        if (key := _id(one, "category_id", "annotations", path)) not in numbers:
            raise InputError(
                f"A box of {where} is of the category {key}, which is not among the file's "
                f"categories ({listing(numbers)}). List the category, or remove the box."
            )
        classes.append(numbers[key])
        corners.append(corners_of(one, where))
    crowd = [one.get("iscrowd") or 0 for one in objects]
    boxes = as_boxes(corners, classes, where, crowd, [one.get("area") for one in objects])
    try:
        height, width = (round(float(image.get(side) or 0)) for side in ("height", "width"))
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"The width and height of {where} must be numbers.") from error
    if not height or not width:
        return Entry(file, boxes, path)
    return Entry(file, inside(boxes, (height, width), where), path, (height, width))


def corners_of(annotation: Any, where: str) -> tuple[float, float, float, float]:
    try:
        x, y, width, height = map(float, annotation.get("bbox"))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"An annotation of {where} has the bbox {annotation.get('bbox')!s:.80}. "
            "It must be four numbers: x, y, width and height, in pixels."
        ) from error
    return x, y, x + width, y + height
