"""A fuzzing corpus, whose `cases.csv` a user may have edited in a spreadsheet."""

import math
from collections.abc import Generator
from dataclasses import replace
from pathlib import Path

import numpy as np

from neurogauge.data.depth import load_array
from neurogauge.data.readers.csv_rows import Row, headed_rows, plain_header
from neurogauge.data.readers.folders import ImageFiles
from neurogauge.data.source import Chunk, Indices, Source
from neurogauge.results.cases import COLUMNS, Answer, Case
from neurogauge.results.manifest import CorpusManifest
from neurogauge.runtime.errors import InputError, listing

TABLE, SEEDS = "cases.csv", "seeds"


class _SavedImages(ImageFiles):
    def read(self, picks: Indices | None, batch_size: int) -> Generator[Chunk]:
        for chunk in super().read(picks, batch_size):
            files = (Path(self.paths[position]) for position in chunk.index)
            yield replace(chunk, items=[load_array(f) if f.suffix == ".npy" else f for f in files])


class CorpusSource(_SavedImages):
    """The cases that have a row. Their images are resized and cropped already."""

    def __init__(self, folder: Path) -> None:
        self.manifest = CorpusManifest.load(folder)
        self.cases = read_cases(folder, self.manifest.regression)
        paths = [str(folder / case.path) for case in self.cases]
        super().__init__(str(folder), paths, np.array([case.label for case in self.cases]))
        self.made_with, self.normalisation = self.manifest.setup, self.manifest.normalisation

    def seeds(self) -> tuple[list[Case], Source]:
        """A case of each seed, and the seeds' own images."""
        folder, cases = Path(self.name), list({case.seed: case for case in self.cases}.values())
        files = [seed_file(folder, case.seed) for case in cases]
        if None in files:
            raise InputError(
                f"{folder / SEEDS} lacks the image of seed {cases[files.index(None)].seed}. "
                "Restore it, or run the fuzz command again, which puts it back."
            )
        labels = np.array([case.label for case in cases])
        source = _SavedImages(str(folder / SEEDS), list(map(str, files)), labels)
        source.made_with, source.normalisation = self.made_with, self.normalisation
        return cases, source


def seed_file(folder: Path, seed: int) -> Path | None:
    files = (folder / SEEDS / f"{seed:06}{suffix}" for suffix in (".png", ".npy"))
    return next((file for file in files if file.is_file()), None)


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
