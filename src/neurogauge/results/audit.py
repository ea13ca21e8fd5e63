"""An audit's folder: each step's result as plain JSON, from which every report is drawn."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from neurogauge.results.gates import Verdict
from neurogauge.results.setup import SCHEMA
from neurogauge.results.shown import Shown
from neurogauge.runtime.errors import InputError, reason
from neurogauge.runtime.files import StrPath, atomic, check_folder, read_text

NAME, FORMAT, VERSION = "audit.json", "neurogauge.audit", 1
DONE, SKIPPED, FAILED, UNFINISHED = "done", "skipped", "failed", "unfinished"


@dataclass(frozen=True)
class StepRecord:
    status: str
    key: str = ""  # A hash of the weights, data and options that it depends on.
    size: int = 0  # Inputs; for a repair, steps of training.
    steady: bool = True  # False if the clock made it smaller.
    reused: bool = False
    seconds: float = 0.0
    cause: str = ""  # Why it was skipped, or failed.
    warnings: list[str] = field(default_factory=list)
    result: dict[str, Any] = field(default_factory=dict, repr=False)


@dataclass(frozen=True, eq=False)
class Audit(Shown):
    """`audit["fuzz"]` is that step's result, in the form of its command's JSON."""

    _drawn_by = "neurogauge.auditing.reporting"

    folder: Path
    header: dict[str, Any] = field(default_factory=dict, repr=False)
    steps: dict[str, StepRecord] = field(default_factory=dict, repr=False)
    verdicts: tuple[Verdict, ...] = ()

    def __getitem__(self, step: str) -> dict[str, Any]:
        return self.results[step]

    @property
    def results(self) -> dict[str, dict[str, Any]]:
        """Of the steps that are done."""
        return {name: step.result for name, step in self.steps.items() if step.status == DONE}

    @property
    def complete(self) -> bool:
        return all(step.status in (DONE, SKIPPED) for step in self.steps.values())

    @property
    def passed(self) -> bool:
        return self.complete and all(verdict.passed for verdict in self.verdicts)

    def details(self, step: str) -> dict[str, Any]:
        """A step's pictures and other bulk, which only the page needs."""
        file = self.folder / "details" / f"{step}.json"
        return _read(file) if step in self.results and file.exists() else {}

    def save_details(self, step: str, details: dict[str, Any]) -> None:
        with atomic(self.folder / "details" / f"{step}.json") as draft:
            draft.write_text(json.dumps(details, allow_nan=False), encoding="utf-8")

    def to_dict(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "version": VERSION,
            "schema": SCHEMA,
            **self.header,
            "complete": self.complete,
            "passed": self.passed,
            "gates": [verdict.to_dict() for verdict in self.verdicts],
            "steps": {name: asdict(step) for name, step in self.steps.items()},
        }

    def save(self) -> None:
        with atomic(self.folder / NAME) as draft:
            draft.write_text(
                json.dumps(self.to_dict(), indent=1, allow_nan=False), encoding="utf-8"
            )

    @classmethod
    def load(cls, folder: StrPath) -> Self:
        path = Path(folder).expanduser()
        if not is_audit(path):
            raise InputError(f"{path} has no {NAME} of ours. Give the -o of an audit.")
        stored = _read(path / NAME)
        try:
            if stored["version"] > VERSION:
                raise InputError(
                    f"{path} has format version {stored['version']}. Upgrade neurogauge."
                )
            steps = {name: StepRecord(**step) for name, step in stored["steps"].items()}
            verdicts = tuple(map(Verdict.from_dict, stored["gates"]))
        except (AttributeError, KeyError, TypeError) as error:
            raise InputError(f"{path / NAME} is damaged ({reason(error)}). Audit again.") from error
        own = cls(path).to_dict()
        return cls(path, {k: v for k, v in stored.items() if k not in own}, steps, verdicts)

    @classmethod
    def begun_in(cls, folder: StrPath) -> Self:
        """What an earlier audit left there, or nothing. A folder of something else is refused."""
        path = Path(folder).expanduser()
        check_folder(path, "an audit", is_audit)
        return cls.load(path) if is_audit(path) else cls(path)


def is_audit(folder: Path) -> bool:
    try:
        with (folder / NAME).open("rb") as stream:
            return FORMAT.encode() in stream.read(2**24)
    except OSError:
        return False


def _read(file: Path) -> dict[str, Any]:
    text = read_text(file)
    try:
        return dict(json.loads(text))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{file} is damaged ({reason(error)}). Remove it, and audit again."
        ) from error
