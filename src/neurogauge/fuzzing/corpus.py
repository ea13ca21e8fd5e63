"""Write a corpus so that it is whole at every moment.

An image and its seed are written first, then the table that names it, then the manifest. A shrunk
image gets a name of its own, and the one that it replaces is removed last.
"""

import os
import re
import time
from dataclasses import replace
from pathlib import Path

from torch import Tensor

from neurogauge.data.depth import save_image, suffix_for
from neurogauge.data.readers.corpora import SEEDS, TABLE, read_cases, seed_file
from neurogauge.results.cases import COLUMNS, Case
from neurogauge.results.manifest import CorpusManifest, is_corpus
from neurogauge.runtime.csv_files import write_table
from neurogauge.runtime.files import check_folder

_OUR_IMAGE = re.compile(r"\d{6,}-\d+(-shrunk)?\.(png|npy)")
_OUR_DRAFT = re.compile(r"\..+\.[0-9a-f]{8}\.tmp")


def check_corpus(folder: Path) -> None:
    check_folder(folder, "a fuzzing corpus", is_corpus)


def image_name(seed: int, outcome: int, shrunk: bool) -> str:
    """Without its suffix."""
    return f"{seed:06}-{outcome}-shrunk" if shrunk else f"{seed:06}-{outcome}"


def keep_seed(folder: Path, position: int, image: Tensor, white: int) -> None:
    if seed_file(folder, position) is None:
        save_image(folder / SEEDS / f"{position:06}{suffix_for(image, white)}", image, white)


class Corpus:
    def __init__(self, folder: Path, manifest: CorpusManifest) -> None:
        """Begin the corpus that `manifest` describes, or go on with the one that it is from."""
        self.folder, self.manifest = folder, manifest
        self.cases: dict[tuple[int, int], Case] = {}
        self._replaced: list[str] = []
        self._due = 0.0
        if is_corpus(folder):
            if self.manifest.listed or (folder / TABLE).exists():
                self.cases = {case.key: case for case in read_cases(folder, manifest.regression)}
            self._sweep()
        else:
            manifest.save(folder)
        self.flush()

    @property
    def deleted(self) -> int:
        return len(self.manifest.listed - self.cases.keys())

    def wants(self, key: tuple[int, int], shrunk: bool) -> bool:
        """Whether a failure is new, or smaller than the one that is saved."""
        if key in self.cases:
            return shrunk and not self.cases[key].shrunk
        return key not in self.manifest.listed

    def add(self, case: Case, image: Tensor, seed: Tensor) -> None:
        if not self.wants(case.key, case.shrunk):
            return
        keep_seed(self.folder, case.seed, seed, self.manifest.white)
        save_image(self.folder / case.path, image, self.manifest.white)
        if earlier := self.cases.get(case.key):
            case = replace(case, label=earlier.label, notes=earlier.notes)
            self._replaced.append(earlier.path)
        self.cases[case.key] = case

    def flush_if_due(self) -> None:
        if time.monotonic() > self._due:
            self.flush()

    def flush(self) -> None:
        started = time.monotonic()
        cases = [self.cases[key] for key in sorted(self.cases)]
        added = list(dict.fromkeys(name for case in cases for name in case.notes))
        rows = (
            [*map(_cell, case.to_dict().values()), *(case.notes.get(name, "") for name in added)]
            for case in cases
        )
        write_table(self.folder / TABLE, [*COLUMNS, *added], rows)
        self.manifest.listed |= self.cases.keys()
        self.manifest.save(self.folder)
        for name in filter(_OUR_IMAGE.fullmatch, self._replaced):
            (self.folder / name).unlink(missing_ok=True)
        self._replaced = []
        # The table is written whole, so a long one is written less often.
        self._due = time.monotonic() + max(0.5, 30 * (time.monotonic() - started))

    def _sweep(self) -> None:
        """Remove what a kill left half done. The image of a deleted row is left to its user."""
        named = {case.path for case in self.cases.values()}
        deleted = self.manifest.listed - self.cases.keys()
        left = {image_name(*key, shrunk) for key in deleted for shrunk in (False, True)}
        for draft in filter(lambda f: _OUR_DRAFT.fullmatch(f.name), self.folder.glob(f"{SEEDS}/*")):
            draft.unlink()
        for name in os.listdir(self.folder):  # noqa: PTH208
            kept = name in named or name.rpartition(".")[0] in left
            if not kept and (_OUR_IMAGE.fullmatch(name) or _OUR_DRAFT.fullmatch(name)):
                (self.folder / name).unlink()


class Outbox:
    """Holds what a process finds, until the one that writes the corpus takes it."""

    def __init__(self, corpus: Corpus) -> None:
        self.wants = corpus.wants
        self._held: dict[tuple[int, int], tuple[Case, Tensor, Tensor]] = {}

    def add(self, case: Case, image: Tensor, seed: Tensor) -> None:
        self._held[case.key] = case, image.cpu(), seed.to("cpu", copy=True)

    def flush_if_due(self) -> None:
        pass

    def take(self) -> list[tuple[Case, Tensor, Tensor]]:
        held, self._held = self._held, {}
        return list(held.values())


def _cell(value: object) -> object:
    if isinstance(value, list):
        return value[0] if len(value) == 1 else " ".join(map(str, value))
    return int(value) if isinstance(value, bool) else value
