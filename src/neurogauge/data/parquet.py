"""Parquet files of images or texts, as the model hub's data sets store them."""

import json
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from neurogauge.data.csv_rows import Row, label_column
from neurogauge.data.labels import index_names, label_text
from neurogauge.data.source import Chunk, Encoded, Indices, Item, Source
from neurogauge.data.texts import TEXT_HEADERS
from neurogauge.runtime.errors import InputError, listing, reason
from neurogauge.runtime.extras import require_extra

_INPUTS = ("image", "img", "jpg", "png", *TEXT_HEADERS)


class Parquet(Source):
    """Labels are read at once, and inputs a few rows at a time."""

    def __init__(self, name: str, files: Sequence[Path]) -> None:
        self.name, self.files = name, files
        self._columns: dict[Path, str] = {}
        self._groups: list[tuple[Path, int, int]] = []  # File, row group, rows.
        labels: list[str] = []
        orders = set()
        for path in files:
            with _opened(path) as file:
                header = Row(0, file.schema_arrow.names)
                if (own := header.find(_INPUTS)) is None:
                    raise InputError(
                        f"{path} has no column image or text. It has: {listing(header.cells)}."
                    )
                self._columns[path] = header.cells[own]
                self.decodes = header.cells[own].lower() not in TEXT_HEADERS
                sizes = [file.metadata.row_group(n).num_rows for n in range(file.num_row_groups)]
                self._groups += [(path, number, size) for number, size in enumerate(sizes)]
                if (label := label_column(header, own, path)) is not None:
                    column = header.cells[label]
                    labels += map(
                        label_text, file.read([column], use_threads=False)[column].to_pylist()
                    )
                    orders.add(_class_names(file.schema_arrow.metadata, column))
        self.size = sum(size for _, _, size in self._groups)
        if len(orders) > 1:
            raise InputError(f"The files of {name} number their classes differently.")
        if set(labels) not in (set(), {""}, {"-1"}):  # −1 is the hub's mark for no label.
            if "" in labels or len(labels) != self.size:
                raise InputError(f"Some rows of {name} have no label. Label every row, or none.")
            self.labels, self.class_names = index_names(labels)
            self.stated_classes = orders.pop()

    def read(self, picks: Indices | None, batch_size: int) -> Generator[Chunk]:
        items = self._items(np.arange(self.size or 0) if picks is None else picks)
        for index in self.batched(picks, batch_size):
            if len(found := list(islice(items, len(index)))) < len(index):
                raise InputError(f"{self.name} holds fewer rows than it says. Fetch it again.")
            yield Chunk(found, None if self.labels is None else self.labels[index], index)

    def _items(self, picks: Indices) -> Iterator[Item]:
        start = 0
        for path, group, size in self._groups:
            first, last = np.searchsorted(picks, [start, start + size])
            if wanted := set((picks[first:last] - start).tolist()):
                with _opened(path) as file:
                    parts = file.iter_batches(64, [group], [self._columns[path]], use_threads=False)
                    cells = (cell for part in parts for cell in part.column(0))
                    for row, cell in enumerate(islice(cells, max(wanted) + 1)):
                        if row in wanted:
                            yield self._item(cell.as_py(), path, start + row)
            start += size

    def _item(self, cell: Any, path: Path, index: int) -> Item:
        if not self.decodes:
            if not isinstance(cell, str) or not cell.strip():
                raise InputError(f"There is no text in {self.describe(index)}. Remove the row.")
            return cell
        if isinstance(cell, dict):
            cell = cell.get("bytes") or cell.get("path")
        if isinstance(cell, str):
            return path.parent / cell
        return Encoded(self.describe(index), cell if isinstance(cell, bytes) else b"")


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    arrow = require_extra("pyarrow", "parquet", "Parquet")
    parquet = require_extra("pyarrow.parquet", "parquet", "Parquet")
    try:
        with parquet.ParquetFile(path, buffer_size=2**20, page_checksum_verification=True) as file:
            yield file
    except (OSError, UnicodeError, arrow.ArrowException) as error:
        raise InputError(
            f"{path} is truncated or damaged ({reason(error)}). Fetch or save it again."
        ) from error


def _class_names(metadata: dict[bytes, bytes] | None, column: str) -> tuple[str, ...] | None:
    try:
        features = json.loads((metadata or {})[b"huggingface"])["info"]["features"]
        return tuple(map(str, features[column]["names"]))
    except (KeyError, TypeError, ValueError):
        return None
