"""CSV files of `path,label`, as people and spreadsheets save them."""

import csv
import io
import re
from pathlib import Path
from typing import NamedTuple

from neurogauge.data.folders import ImageFiles
from neurogauge.data.images import SUFFIXES
from neurogauge.data.labels import index_names
from neurogauge.runtime.errors import InputError, listing, reason, warn
from neurogauge.runtime.files import read_text

# Headers in order of preference, in lower case and with only their letters.
_PATH_HEADERS = (
    *("path", "filepath", "imagepath", "imgpath", "filename", "file"),
    *("imagefile", "imagename", "image", "img"),
)
_LABEL_HEADERS = (
    *("label", "labels", "class", "target", "category", "y"),
    *("classid", "classindex", "labelid", "classname", "labelname"),
)


class _Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def open_csv(path: Path) -> ImageFiles:
    """Paths are relative to the CSV's own folder. The label column may be absent."""
    rows = _rows(path)
    first = next((n for n, row in enumerate(rows) if any(map(_names_image, row.cells))), len(rows))
    headed = [n for n, row in enumerate(rows[:first]) if _find(row, _PATH_HEADERS) is not None]
    if headed:
        header, rows = rows[headed[-1]], rows[headed[-1] + 1 :]
        path_column, label_column = _named_columns(path, header)
        rows = [row for row in rows if row.cells != header.cells]  # Files joined end to end.
    else:
        header, rows = None, rows[first:]
    if not rows:
        raise InputError(f"{path} lists no images. It needs rows of path,label.")
    if header is None:
        path_column, label_column = _guessed_columns(path, rows[0])

    width = len((header or rows[0]).cells)
    for row in rows:
        if any(row.cells[width:]):
            raise InputError(
                f"Line {row.line} of {path} has more than {width} columns. "
                "Put quotes around a value that holds the separator."
            )
        if not row.cell(path_column):
            raise InputError(f"Line {row.line} of {path} has no path. Fill it in or remove it.")
    files = [_locate(path, row, path_column) for row in rows]
    if label_column is None or not any(row.cell(label_column) for row in rows):
        return ImageFiles(str(path), files)
    if bare := next((row for row in rows if not row.cell(label_column)), None):
        raise InputError(f"Line {bare.line} of {path} has no label. Label every row, or none.")
    return ImageFiles(str(path), files, *index_names([row.cell(label_column) for row in rows]))


def _rows(path: Path) -> list[_Row]:
    """Split by the separator that leaves the most image names alone in their cells."""
    text = read_text(path)

    def split(separator: str) -> list[_Row]:
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True
        )
        rows = (_Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
        return [row for row in rows if any(row.cells) and not _is_comment(row)]

    def fit(rows: list[_Row]) -> tuple[int, int, int]:
        sample = rows[:200]
        named = [row for row in sample if any(map(_names_image, row.cells))]
        headed = any(_find(row, _PATH_HEADERS) is not None for row in sample)
        return headed, len(named), sum(len(row.cells) > 1 for row in named or sample)

    try:
        return max(map(split, ",;\t|"), key=fit)
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV file ({reason(error)}).") from error


def _is_comment(row: _Row) -> bool:
    return row.cells[0].startswith("# ") and _find(row, _PATH_HEADERS) is None


def _names_image(cell: str) -> bool:
    return cell[cell.rfind(".") :].lower() in SUFFIXES


def _find(row: _Row, headers: tuple[str, ...]) -> int | None:
    plain = [re.sub(r"[\W_]", "", cell.lower()) for cell in row.cells]
    return next((plain.index(header) for header in headers if header in plain), None)


def _named_columns(path: Path, header: _Row) -> tuple[int, int | None]:
    path_column, label_column = _find(header, _PATH_HEADERS), _find(header, _LABEL_HEADERS)
    assert path_column is not None
    names = [cell.lower() for cell in header.cells]
    for column in (path_column, label_column):
        if column is not None and names.count(names[column]) > 1:
            raise InputError(f"{path} has two columns named '{header.cells[column]}'. Rename one.")
    others = [cell for column, cell in enumerate(header.cells) if cell and column != path_column]
    if label_column is None and others:
        warn(
            f"{path} is read without labels. If one of its columns ({listing(others)}) "
            "holds them, name that column 'label'."
        )
    return path_column, label_column


def _guessed_columns(path: Path, row: _Row) -> tuple[int, int | None]:
    filled = [column for column, cell in enumerate(row.cells) if cell]
    images = [column for column in filled if _names_image(row.cells[column])]
    if len(images) > 1 or len(filled) > 2:
        raise InputError(
            f"{path} has {len(filled)} columns and no header that we know. "
            "Name the two that matter 'path' and 'label'."
        )
    others = [column for column in range(len(row.cells)) if column != images[0]]
    return images[0], next((column for column in [*filled, *others] if column in others), None)


def _locate(path: Path, row: _Row, column: int) -> str:
    file = path.parent / row.cell(column).replace("\\", "/")
    if not _names_image(file.name) and not file.is_file():
        raise InputError(
            f"Line {row.line} of {path} holds '{row.cell(column)}', which is not an image file. "
            "Give the whole file name, or remove the line."
        )
    return str(file)
