"""A corpus's `corpus.json`: what the search was, and how far it has come."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from neurogauge.results.setup import Setup
from neurogauge.results.tally import Tally
from neurogauge.runtime.errors import InputError, reason
from neurogauge.runtime.files import atomic, read_text

NAME, FORMAT, VERSION = "corpus.json", "neurogauge.corpus", 1


@dataclass(frozen=True)
class Effort:
    """The search of one cohort of seeds."""

    tally: Tally
    seeds: int
    passes: int
    allowance: int  # The passes for each seed that it was given in full; 0 if the clock cut it.
    shrink_passes: int
    shrunk: bool


@dataclass
class Ledger:
    setup: Setup
    settings: dict[str, Any]
    classes: tuple[str, ...] | None
    regression: bool
    efforts: dict[int, Effort] = field(default_factory=dict)  # By cohort.
    # Every (seed, outcome) ever listed. One that `cases.csv` lacks was deleted, and stays out.
    listed: set[tuple[int, int]] = field(default_factory=set)

    def save(self, folder: Path) -> None:
        content = {
            "format": FORMAT,
            "version": VERSION,
            **self.setup.to_dict(),
            "settings": self.settings,
            "classes": self.classes,
            "regression": self.regression,
            "efforts": {number: asdict(effort) for number, effort in self.efforts.items()},
            "listed": sorted(self.listed),
        }
        with atomic(folder / NAME) as draft:
            draft.write_text(json.dumps(content) + "\n", encoding="utf-8")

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
                    int(number): Effort(**{**row, "tally": Tally.from_stored(row["tally"])})
                    for number, row in stored["efforts"].items()
                },
                {(seed, outcome) for seed, outcome in stored["listed"]},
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
