"""CSV files of `path,label`, as people and spreadsheets save them."""

from pathlib import Path

from neurogauge.data.csv_rows import Row, label_column, labels_of, read_rows
from neurogauge.data.folders import ImageFiles
from neurogauge.data.images import SUFFIXES
from neurogauge.data.source import Source
from neurogauge.data.texts import TEXT_HEADERS, open_text_csv
from neurogauge.data.vectors import open_vectors
from neurogauge.runtime.errors import InputError

# Headers in order of preference, in lower case and with only their letters.
_PATH_HEADERS = (
    *("path", "filepath", "imagepath", "imgpath", "filename", "file"),
    *("imagefile", "imagename", "image", "img"),
)


def open_csv(path: Path) -> Source:
    """A list of images, a list of texts, or a table of numbers: its header and cells tell."""
    rows = _rows(path)
    has_text, has_path = (
        any(row.find(headers) is not None for row in rows[:20])
        for headers in (TEXT_HEADERS, _PATH_HEADERS)
    )
    has_images = any(_names_image(cell) for row in rows[:200] for cell in row.cells)
    if has_text and not (has_path and has_images):
        return open_text_csv(path)
    if rows and not has_path and not has_images:
        return open_vectors(path)
    return _open_list(path, rows)


def _open_list(path: Path, rows: list[Row]) -> ImageFiles:
    """Paths are relative to the CSV's own folder. The label column may be absent."""
    first = next((n for n, row in enumerate(rows) if any(map(_names_image, row.cells))), len(rows))
    headed = [n for n, row in enumerate(rows[:first]) if row.find(_PATH_HEADERS) is not None]
    if headed:
        header, rows = rows[headed[-1]], rows[headed[-1] + 1 :]
        path_column = header.find(_PATH_HEADERS) or 0
        labels = label_column(header, path_column, path)
        rows = [row for row in rows if row.cells != header.cells]  # Files joined end to end.
    else:
        header, rows = None, rows[first:]
    if not rows:
        raise InputError(f"{path} lists no images. It needs rows of path,label.")
    if header is None:
        path_column, labels = _guessed_columns(path, rows[0])

    width = len((header or rows[0]).cells)
    for row in rows:
        row.require_width(width, path)
        if not row.cell(path_column):
            raise InputError(f"Line {row.line} of {path} has no path. Fill it in or remove it.")
    files = [_locate(path, row, path_column) for row in rows]
    return ImageFiles(str(path), files, *labels_of(rows, labels, path))


def _rows(path: Path) -> list[Row]:
    """Split by the separator that leaves the most image names alone in their cells."""

    def fit(rows: list[Row]) -> tuple[int, int, int]:
        named = [row for row in rows if any(map(_names_image, row.cells))]
        headed = any(row.find(_PATH_HEADERS) is not None for row in rows)
        return headed, len(named), sum(len(row.cells) > 1 for row in named or rows)

    return _uncommented(read_rows(path, lambda rows: fit(_uncommented(rows))))


def _uncommented(rows: list[Row]) -> list[Row]:
    return [r for r in rows if not r.cells[0].startswith("# ") or r.find(_PATH_HEADERS) is not None]


def _names_image(cell: str) -> bool:
    return cell[cell.rfind(".") :].lower() in SUFFIXES


def _guessed_columns(path: Path, row: Row) -> tuple[int, int | None]:
    filled = [column for column, cell in enumerate(row.cells) if cell]
    images = [column for column in filled if _names_image(row.cells[column])]
    if len(images) > 1 or len(filled) > 2:
        raise InputError(
            f"{path} has {len(filled)} columns and no header that we know. "
            "Name the two that matter 'path' and 'label'."
        )
    others = [column for column in range(len(row.cells)) if column != images[0]]
    return images[0], next((column for column in [*filled, *others] if column in others), None)


def _locate(path: Path, row: Row, column: int) -> str:
    file = path.parent / row.cell(column).replace("\\", "/")
    if not _names_image(file.name) and not file.is_file():
        raise InputError(
            f"Line {row.line} of {path} holds '{row.cell(column)}', which is not an image file. "
            "Give the whole file name, or remove the line."
        )
    return str(file)
