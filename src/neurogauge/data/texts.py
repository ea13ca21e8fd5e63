"""Texts to classify, from a CSV or JSON Lines file of `text,label`."""

import json
from collections.abc import Generator, Sequence
from pathlib import Path

from neurogauge.data.csv_rows import LABEL_HEADERS, Row, headed_rows, label_column, labels_of
from neurogauge.data.labels import label_text
from neurogauge.data.source import Chunk, Indices, Source
from neurogauge.runtime.errors import InputError, listing
from neurogauge.runtime.files import read_text

TEXT_HEADERS = ("text", "sentence", "content", "review", "document", "message", "comment")


class Texts(Source):
    def __init__(self, path: Path, rows: Sequence[Row], text: int, label: int | None) -> None:
        if not rows:
            raise InputError(f"{path} holds no texts.")
        if bare := next((row for row in rows if not row.cell(text)), None):
            raise InputError(f"Line {bare.line} of {path} has no text. Fill it in or remove it.")
        self.name, self.files, self.size = str(path), [path], len(rows)
        self.texts = [row.cell(text).replace("\r\n", "\n") for row in rows]
        self.labels, self.class_names = labels_of(rows, label, path)

    def read(self, picks: Indices | None, batch_size: int) -> Generator[Chunk]:
        for index in self.batched(picks, batch_size):
            labels = None if self.labels is None else self.labels[index]
            yield Chunk([self.texts[i] for i in index], labels, index)


def open_text_csv(path: Path) -> Texts:
    header, rows = headed_rows(path, TEXT_HEADERS, "the columns text,label")
    column = header.find(TEXT_HEADERS)
    assert column is not None
    return Texts(path, rows, column, label_column(header, column, path))


def open_json_lines(path: Path) -> Texts:
    rows: list[Row] = []
    # Not `splitlines`, which also breaks at characters that a JSON string may hold.
    for number, line in enumerate(
        read_text(path).replace("\r\n", "\n").replace("\r", "\n").split("\n"), 1
    ):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
            header = Row(number, list(record.keys()))
        except (AttributeError, RecursionError, ValueError) as error:
            raise InputError(
                f'Line {number} of {path} is no JSON object such as {{"text": "…", "label": 1}}.'
            ) from error
        text, label = (
            None if (column := header.find(names)) is None else record[header.cells[column]]
            for names in (TEXT_HEADERS, LABEL_HEADERS)
        )
        if not isinstance(text, str):
            raise InputError(f'Line {number} of {path} has no "text". It has: {listing(record)}.')
        if not rows:
            label_column(header, header.find(TEXT_HEADERS) or 0, path)  # For its warning.
        rows.append(Row(number, [text.strip(), label_text(label)]))
    return Texts(path, rows, 0, 1)
