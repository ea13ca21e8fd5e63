"""JSON Lines: a text or an image's path in each record, and perhaps a label."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from neurogauge.data.labels import label_text
from neurogauge.data.readers.column_names import IDS, LABELS, PATHS, TEXTS, find_key, plain_name
from neurogauge.data.readers.csv_lists import listed_images
from neurogauge.data.readers.csv_rows import Row
from neurogauge.data.readers.texts import SAMPLE, Texts, text_columns
from neurogauge.data.source import Source
from neurogauge.runtime.errors import InputError, listing
from neurogauge.runtime.files import read_text


def open_json_lines(path: Path) -> Source:
    records = dict(_records(path))
    if not records:
        raise InputError(f"{path} holds no texts.")
    sample = list(records.values())[:SAMPLE]
    keys = list(sample[0])
    lists_images = find_key(keys, TEXTS) is None and find_key(keys, PATHS) is not None
    texts = [] if lists_images else text_columns(sample, path)
    has_text = bool(texts) or find_key(keys, TEXTS) is not None
    # The names that each input may have. Records may spell them differently, and the label too.
    inputs: list[Sequence[str]] = (
        [[plain_name(key)] for key in texts] if len(texts) > 1 else [TEXTS]
    )
    inputs = inputs if has_text else [(*PATHS, *IDS)]
    label = next(filter(None, (find_key(record, LABELS) for record in records.values())), None)
    own = [find_key(keys, names) or "" for names in inputs]
    others = [key for key in keys if key not in own and key != label]

    rows = []
    for number, record in records.items():
        found = [record.get(find_key(record, names)) for names in inputs]
        if not all(isinstance(cell, str if has_text else str | int) for cell in found):
            wanted = " and ".join(f'"{key}"' for key in own) if has_text else '"text" or "path"'
            raise InputError(f"Line {number} of {path} has no {wanted}. It has: {listing(record)}.")
        rest = [*map(record.get, others), record.get(find_key(record, LABELS))]
        rows.append(Row(number, [*(str(cell).strip() for cell in found), *map(label_text, rest)]))
    header = Row(0, [*own, *others, label or ""])
    if has_text:
        return Texts(path, header, rows, range(len(own)))
    source = listed_images(path, rows, 0)
    source.take_columns(header, rows, [0], path)
    return source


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
