"""Texts to classify, from a table of `text,label`."""

import math
from collections.abc import Generator, Mapping, Sequence
from pathlib import Path
from typing import Any

from neurogauge.data.labels import parse_number
from neurogauge.data.readers.column_names import HALVES_OF_PAIRS, TEXTS, find_key, plain_name
from neurogauge.data.readers.csv_rows import Row, headed_rows, label_column, labels_of
from neurogauge.data.source import Chunk, Indices, Source
from neurogauge.runtime.errors import InputError, listing, warn

SAMPLE = 50  # Rows enough to tell what a column holds.


class Texts(Source):
    def __init__(self, path: Path, rows: Sequence[Row], text: int, label: int | None) -> None:
        if not rows:
            raise InputError(f"{path} holds no texts.")
        if bare := next((row for row in rows if not row.cell(text)), None):
            raise InputError(f"Line {bare.line} of {path} has no text. Fill it in or remove it.")
        self.name, self.size = str(path), len(rows)
        self.texts = [row.cell(text).replace("\r\n", "\n") for row in rows]
        self.labels, self.class_names = labels_of(rows, label, path)

    def read(self, picks: Indices | None, batch_size: int) -> Generator[Chunk]:
        for index in self.batched(picks, batch_size):
            labels = None if self.labels is None else self.labels[index]
            yield Chunk([self.texts[i] for i in index], labels, index)


def open_text_csv(path: Path) -> Texts:
    header, rows = headed_rows(path, TEXTS, "the columns text,label")
    column = header.find(TEXTS)
    assert column is not None
    require_one_text([row.record(header) for row in rows[:SAMPLE]], path)
    return Texts(path, rows, column, label_column(header, column, path))


def require_one_text(
    records: Sequence[Mapping[Any, Any]], where: Path | str, warns: bool = True
) -> None:
    """Refuse pairs of texts, and warn of any other column of sentences that goes unread."""
    words: dict[str, int] = {}
    for record in records:
        for key, cell in record.items():
            if isinstance(cell, str) and cell and math.isnan(parse_number(cell)):
                words[str(key)] = words.get(str(key), 0) + len(cell.split())
    fed = find_key(words, TEXTS)
    halves = [key for key in words if key == fed or plain_name(key) in HALVES_OF_PAIRS]
    if len(halves) > 1:
        raise InputError(
            f"{where} has texts in the columns {listing(halves)}, and pairs of texts are not "
            "supported. Keep one of them, or join them in one column named 'text'."
        )
    unread = [
        key
        for key, count in words.items()
        if key != fed and count >= 3 * len(records) and "label" not in plain_name(key)
    ]
    if warns and fed is not None and unread:
        warn(
            f"Only the column {fed} of {where} is given to the model. "
            f"If it needs {listing(unread)} too, join them in one column."
        )
