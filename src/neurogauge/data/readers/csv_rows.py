"""The rows of a CSV file, whichever separator and header a person or a spreadsheet chose."""

import csv
import io
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from neurogauge.data.labels import index_names
from neurogauge.data.readers.column_names import LABELS, is_unnamed, plain_name
from neurogauge.data.source import Source
from neurogauge.runtime.errors import InputError, listing, reason
from neurogauge.runtime.files import read_text


class Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    def find(self, headers: Sequence[str]) -> int | None:
        """The column of the first of `headers` that this row holds."""
        plain = [plain_name(cell) for cell in self.cells]
        return next((plain.index(header) for header in headers if header in plain), None)

    def record(self, header: "Row") -> dict[str, str]:
        return dict(zip(header.cells, self.cells, strict=False))

    def require_width(self, width: int, path: Path) -> None:
        if any(self.cells[width:]):
            raise InputError(
                f"Line {self.line} of {path} has more than {width} columns. "
                "Put quotes around a value that holds the separator."
            )

    def require_unique(self, columns: Sequence[int | None], path: Path) -> None:
        names = [plain_name(cell) for cell in self.cells]
        for column in columns:
            if column is not None and names.count(names[column]) > 1:
                raise InputError(
                    f"{path} has two columns named '{self.cells[column]}'. Rename one."
                )


def read_rows(path: Path, fit: Callable[[list[Row]], Any], strict: bool = False) -> list[Row]:
    """The rows that are not blank, split by the separator whose first rows `fit` best.

    `strict` refuses a quote that is never closed, which would swallow the rows after it.
    """
    text = read_text(path)

    def split(separator: str, strict: bool = False) -> list[Row]:
        lines = io.StringIO(text, newline="")
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
        rows = (Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
        return [row for row in rows if any(row.cells)]

    limit = csv.field_size_limit(2**31 - 1)
    try:
        return split(max(",;\t|", key=lambda separator: fit(split(separator)[:200])), strict)
    except csv.Error as error:
        raise InputError(
            f"{path} is not a CSV file ({reason(error)}). Check its quotes."
        ) from error
    finally:
        csv.field_size_limit(limit)


def headed_rows(path: Path, headers: Sequence[str], wanted: str) -> tuple[Row, list[Row]]:
    """The first row that holds one of `headers`, and the rows below it."""

    def fit(rows: list[Row]) -> int:
        return next((len(row.cells) for row in rows if row.find(headers) is not None), 0)

    rows = read_rows(path, fit, strict=True)
    start = next((n for n, row in enumerate(rows) if row.find(headers) is not None), None)
    if start is None:
        raise InputError(f"{path} has no header that we know. It needs {wanted}.")
    header = rows[start]
    below = [row for row in rows[start + 1 :] if row.cells != header.cells]
    for row in below:
        row.require_width(len(header.cells), path)
    return header, below


def label_column(header: Row, own: Sequence[int], path: Path) -> int | None:
    """The column of the labels, beside the inputs' `own`."""
    found = header.find(LABELS)
    header.require_unique([*own, found], path)
    return found


def unread_columns(header: Row, own: Sequence[int], path: Path) -> str:
    """A warning, if a list has no column of labels but has others."""
    others = [cell for n, cell in enumerate(header.cells) if n not in own and not is_unnamed(cell)]
    if header.find(LABELS) is not None or not others:
        return ""
    return (
        f"{path} is read without labels. If one of its columns ({listing(others)}) "
        "holds them, name that column 'label'."
    )


def read_labels(source: Source, rows: Sequence[Row], column: int | None, path: Path) -> None:
    """Give `source` each row's label, as a position among the distinct ones."""
    if column is None or not any(row.cell(column) for row in rows):
        return
    if bare := next((row for row in rows if not row.cell(column)), None):
        source.label_fault = (
            f"Line {bare.line} of {path} has no label. Give it one, or remove the line."
        )
    source.labels, source.class_names = index_names([row.cell(column) for row in rows])
