"""A corpus's `corpus.json`: what the search was, and how far it has come."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from neurogauge.results.setup import Scaling, Setup, scaling_from
from neurogauge.results.tally import Tally
from neurogauge.runtime.errors import InputError, reason
from neurogauge.runtime.files import atomic, read_text

NAME, FORMAT, VERSION = "corpus.json", "neurogauge.corpus", 2


@dataclass(frozen=True)
class CohortSearch:
    """The search of one cohort of seeds."""

    tally: Tally
    seeds: int
    passes: int
    allowance: int  # The passes for each seed that it was given in full; 0 if the clock cut it.
    shrink_passes: int
    shrunk: bool


@dataclass
class CorpusManifest:
    setup: Setup
    settings: dict[str, Any]
    classes: tuple[str, ...] | None
    regression: bool
    efforts: dict[int, CohortSearch] = field(default_factory=dict)  # By cohort.
    # Every (seed, outcome) ever listed. One that `cases.csv` lacks was deleted, and stays out.
    listed: set[tuple[int, int]] = field(default_factory=set)
    # Version 1 has none of these, and keeps no seeds.
    version: int = VERSION
    white: int = 255  # The grey level of white in the cases' images.
    normalisation: Scaling | None = None  # That the data set did, in the model's stead.
    content: str | None = None  # A hash of the inputs and labels that were fuzzed.
    computation: str | None = None  # A hash of what the model's code does.

    def save(self, folder: Path) -> None:
        content = {
            "format": FORMAT,
            "version": self.version,
            **self.setup.to_dict(),
            "settings": self.settings,
            "classes": self.classes,
            "regression": self.regression,
            "efforts": {number: asdict(effort) for number, effort in self.efforts.items()},
            "listed": sorted(self.listed),
            "white": self.white,
            "normalisation": self.normalisation,
            "content": self.content,
            "computation": self.computation,
        }
        with atomic(folder / NAME) as draft:
            draft.write_text(json.dumps(content) + "\n", encoding="utf-8", newline="\n")

    @classmethod
    def load(cls, folder: Path) -> Self:
        try:
            stored = json.loads(read_text(folder / NAME))
            if stored["version"] > VERSION:
                raise InputError(
                    f"{folder / NAME} has format version {stored['version']}. Upgrade neurogauge."
                )
            return cls(
                Setup.from_dict(stored),
                dict(stored["settings"]),
                stored["classes"] and tuple(stored["classes"]),
                stored["regression"],
                {
                    int(number): CohortSearch(**{**row, "tally": Tally.from_stored(row["tally"])})
                    for number, row in stored["efforts"].items()
                },
                {(seed, outcome) for seed, outcome in stored["listed"]},
                version=stored["version"],
                white=stored.get("white", 255),
                normalisation=scaling_from(stored.get("normalisation")),
                content=stored.get("content"),
                computation=stored.get("computation"),
            )
        except InputError:
            raise
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{folder / NAME} is damaged ({reason(error)}). Restore it, or fuzz again."
            ) from error


def is_corpus(folder: Path) -> bool:
    try:
        with (folder / NAME).open("rb") as stream:
            return FORMAT.encode() in stream.read(2**20)
    except OSError:
        return False
