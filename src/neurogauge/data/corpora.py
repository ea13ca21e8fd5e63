"""A fuzzing corpus, whose `cases.csv` a user may have edited in a spreadsheet."""

import math
from pathlib import Path

import numpy as np

from neurogauge.data.csv_rows import Row, headed_rows, plain_header
from neurogauge.data.folders import ImageFiles
from neurogauge.results.cases import COLUMNS, Answer, Case
from neurogauge.results.ledger import Ledger
from neurogauge.runtime.errors import InputError, listing

TABLE = "cases.csv"


class CorpusSource(ImageFiles):
    """The cases that have a row. Their images are resized and cropped already."""

    def __init__(self, folder: Path) -> None:
        self.ledger = Ledger.load(folder)
        self.cases = read_cases(folder, self.ledger.regression)
        paths = [str(folder / case.path) for case in self.cases]
        super().__init__(str(folder), paths, np.array([case.label for case in self.cases]))
        self.made_with = self.ledger.setup


def read_cases(folder: Path, regression: bool) -> list[Case]:
    path = folder / TABLE
    header, rows = headed_rows(path, ["seedhash"], f"the columns {listing(COLUMNS)}")
    columns = {name: header.find([plain_header(name)]) for name in COLUMNS}
    header.require_unique(list(columns.values()), path)
    found = {name: column for name, column in columns.items() if column is not None}
    if missing := [name for name in COLUMNS if name not in found]:
        raise InputError(f"{path} has lost the column {listing(missing)}. Put it back.")
    added = {name: n for n, name in enumerate(header.cells) if name and n not in found.values()}
    cases: dict[str, Case] = {}
    for row in rows:
        if row.cells[0].startswith("#"):
            continue
        case = _case(row, found, added, regression, path)
        if cases.setdefault(case.path, case) != case:
            raise InputError(f"{path} has two different rows for {case.path}. Remove one.")
    return list(cases.values())


def _case(
    row: Row, columns: dict[str, int], added: dict[str, int], regression: bool, path: Path
) -> Case:
    def text(name: str) -> str:
        return row.cell(columns[name]).removeprefix("'")

    def numbers(name: str, whole: bool, most: float = 1) -> list[float]:
        try:
            found = [float(part.replace(",", ".")) for part in text(name).split()]
        except ValueError:
            found = []
        sound = (
            math.isfinite(n) and (not whole or (n.is_integer() and 0 <= n < 2**53)) for n in found
        )
        if not 1 <= len(found) <= most or not all(sound):
            kind = "a whole number from 0" if whole else "a number"
            raise InputError(
                f"Line {row.line} of {path} has '{text(name)}' as its {name}, not {kind}."
            )
        return found

    def answer(name: str) -> Answer:
        return tuple(numbers(name, False, math.inf)) if regression else int(numbers(name, True)[0])

    for name in ("path", "seed_hash"):
        if not text(name):
            raise InputError(f"Line {row.line} of {path} has no {name}. Fill it in or remove it.")
    label, predicted = answer("label"), answer("predicted")
    if np.shape(label) != np.shape(predicted):
        raise InputError(f"On line {row.line} of {path}, label and predicted differ in length.")
    return Case(
        path=text("path").replace("\\", "/"),
        label=label,
        predicted=predicted,
        seed=int(numbers("seed", True)[0]),
        seed_hash=text("seed_hash"),
        change=text("change"),
        size=numbers("size", False)[0],
        shrunk=bool(numbers("shrunk", True)[0]),
        notes={name: row.cell(column).removeprefix("'") for name, column in added.items()},
    )
