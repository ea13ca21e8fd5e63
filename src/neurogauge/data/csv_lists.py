"""CSV files of `path,label`, as people and spreadsheets save them."""

from pathlib import Path

from neurogauge.data.csv_rows import LABEL_HEADERS, Row, read_rows
from neurogauge.data.folders import ImageFiles
from neurogauge.data.images import SUFFIXES
from neurogauge.data.labels import index_names
from neurogauge.runtime.errors import InputError, listing, warn

# Headers in order of preference, in lower case and with only their letters.
_PATH_HEADERS = (
    *("path", "filepath", "imagepath", "imgpath", "filename", "file"),
    *("imagefile", "imagename", "image", "img"),
)


def open_csv(path: Path) -> ImageFiles:
    """Paths are relative to the CSV's own folder. The label column may be absent."""
    rows = _rows(path)
    first = next((n for n, row in enumerate(rows) if any(map(_names_image, row.cells))), len(rows))
    headed = [n for n, row in enumerate(rows[:first]) if row.find(_PATH_HEADERS) is not None]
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
        row.require_width(width, path)
        if not row.cell(path_column):
            raise InputError(f"Line {row.line} of {path} has no path. Fill it in or remove it.")
    files = [_locate(path, row, path_column) for row in rows]
    if label_column is None or not any(row.cell(label_column) for row in rows):
        return ImageFiles(str(path), files)
    if bare := next((row for row in rows if not row.cell(label_column)), None):
        raise InputError(f"Line {bare.line} of {path} has no label. Label every row, or none.")
    return ImageFiles(str(path), files, *index_names([row.cell(label_column) for row in rows]))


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


def _named_columns(path: Path, header: Row) -> tuple[int, int | None]:
    path_column, label_column = header.find(_PATH_HEADERS), header.find(LABEL_HEADERS)
    assert path_column is not None
    header.require_unique([path_column, label_column], path)
    others = [cell for column, cell in enumerate(header.cells) if cell and column != path_column]
    if label_column is None and others:
        warn(
            f"{path} is read without labels. If one of its columns ({listing(others)}) "
            "holds them, name that column 'label'."
        )
    return path_column, label_column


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
