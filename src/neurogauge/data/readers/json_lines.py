"""JSON Lines: a text or an image's path in each record, and perhaps a label."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from neurogauge.data.labels import label_text
from neurogauge.data.readers.column_names import IDS, LABELS, PATHS, TEXTS, find_key
from neurogauge.data.readers.csv_lists import listed_images
from neurogauge.data.readers.csv_rows import Row, label_column
from neurogauge.data.readers.texts import SAMPLE, Texts, require_one_text
from neurogauge.data.source import Source
from neurogauge.runtime.errors import InputError, listing
from neurogauge.runtime.files import read_text


def open_json_lines(path: Path) -> Source:
    records = dict(_records(path))
    if not records:
        raise InputError(f"{path} holds no texts.")
    sample = list(records.values())[:SAMPLE]
    keys = list(sample[0])
    has_text = find_key(keys, TEXTS) is not None
    if has_text or find_key(keys, PATHS) is None:
        require_one_text(sample, path)
    names = TEXTS if has_text else (*PATHS, *IDS)

    rows = []
    for number, record in records.items():
        own, label = record.get(find_key(record, names)), record.get(find_key(record, LABELS))
        if not isinstance(own, str if has_text else str | int):
            wanted = '"text"' if has_text else '"text" or "path"'
            raise InputError(f"Line {number} of {path} has no {wanted}. It has: {listing(record)}.")
        rows.append(Row(number, [str(own).strip(), label_text(label)]))
    header = Row(0, keys)
    label_column(header, header.find(names) or 0, path)  # For its warning.
    return Texts(path, rows, 0, 1) if has_text else listed_images(path, rows, 0, 1)


def _records(path: Path) -> Iterator[tuple[int, dict[Any, Any]]]:
    # Not `splitlines`, which also breaks at characters that a JSON string may hold.
    lines = read_text(path).replace("\r\n", "\n").replace("\r", "\n").split("\n")
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except (RecursionError, ValueError):
            record = None
        if not isinstance(record, dict):
            raise InputError(
                f'Line {number} of {path} is no JSON object such as {{"text": "…", "label": 1}}.'
            )
        yield number, record
