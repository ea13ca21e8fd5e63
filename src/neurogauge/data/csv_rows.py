"""The rows of a CSV file, whichever separator and header a person or a spreadsheet chose."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from neurogauge.runtime.errors import InputError, reason
from neurogauge.runtime.files import read_text

# In order of preference, in lower case and with only their letters.
LABEL_HEADERS = (
    *("label", "labels", "class", "target", "category", "y"),
    *("classid", "classindex", "labelid", "classname", "labelname"),
)


class Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    def find(self, headers: Sequence[str]) -> int | None:
        """The column of the first of `headers` that this row holds."""
        plain = [plain_header(cell) for cell in self.cells]
        return next((plain.index(header) for header in headers if header in plain), None)

    def require_width(self, width: int, path: Path) -> None:
        if any(self.cells[width:]):
            raise InputError(
                f"Line {self.line} of {path} has more than {width} columns. "
                "Put quotes around a value that holds the separator."
            )

    def require_unique(self, columns: Sequence[int | None], path: Path) -> None:
        names = [plain_header(cell) for cell in self.cells]
        for column in columns:
            if column is not None and names.count(names[column]) > 1:
                raise InputError(
                    f"{path} has two columns named '{self.cells[column]}'. Rename one."
                )


def plain_header(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.lower())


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
