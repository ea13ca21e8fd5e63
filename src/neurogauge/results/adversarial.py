"""An attacked copy of a data set."""

import json
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neurogauge.results.setup import Scaling, Setup, scaling_from
from neurogauge.results.shown import Shown
from neurogauge.results.tally import Tally
from neurogauge.runtime.errors import InputError
from neurogauge.runtime.files import StrPath, atomic, check_target

VERSION = 1
HEADER = "neurogauge"  # The member of the archive that describes it, as JSON.


@dataclass(frozen=True, eq=False)
class Adversarial(Shown):
    """Each array has a row for every input, whether or not the attack on it succeeded."""

    setup: Setup = field(repr=False)
    tally: Tally = field(repr=False)  # Of the clean inputs.
    method: str
    norm: str
    settings: dict[str, Any]
    against: str
    x: NDArray[np.float32] = field(repr=False)  # (N, C, H, W) in [0, 1], not rounded.
    y: NDArray[np.int64] | None = field(repr=False)  # The true labels.
    index: NDArray[np.int64] = field(repr=False)  # Positions in the original data.
    before: NDArray[np.int64] = field(repr=False)  # The predicted classes.
    after: NDArray[np.int64] = field(repr=False)
    distances: NDArray[np.float32] = field(repr=False)  # L∞, L2 and the share of values changed.
    normalisation: Scaling | None = field(default=None, repr=False)  # That the data set did.

    @property
    def inputs(self) -> int:
        return self.tally.inputs

    @property
    def eligible(self) -> NDArray[np.bool_]:
        """The inputs on which an attack can succeed: those not already wrong."""
        labels = self.y if self.against == "true" and self.y is not None else self.before
        return np.asarray(self.before == labels)

    @property
    def success(self) -> NDArray[np.bool_]:
        return np.asarray(self.eligible & (self.after != self.before))

    @property
    def success_rate(self) -> float | None:
        return float(self.success.sum() / self.eligible.sum()) if self.eligible.any() else None

    @property
    def attacked_accuracy(self) -> float | None:
        return None if self.y is None else float((self.after == self.y).mean())

    def to_dict(self) -> dict[str, Any]:
        sizes = self.distances[self.success]
        return {
            **self.setup.to_dict(),
            **self.tally.to_dict(),
            **self._description(),
            "eligible": int(self.eligible.sum()),
            "successes": len(sizes),
            "success_rate": self.success_rate,
            "attacked_accuracy": self.attacked_accuracy,
            "distances": {
                name: {"median": float(np.median(column)), "largest": float(column.max())}
                for name, column in zip(("linf", "l2", "changed"), sizes.T, strict=True)
                if len(sizes)
            },
        }

    def save(self, path: StrPath) -> None:
        check_writable(path)
        header = {"version": VERSION, **self.setup.to_dict(), **self._description()}
        header["normalisation"] = self.normalisation
        arrays: dict[str, Any] = {HEADER: json.dumps(header), "success": self.success}
        for name in ("x", "y", "index", "before", "after", "distances"):
            if getattr(self, name) is not None:
                arrays[name] = getattr(self, name)
        with atomic(path) as draft, draft.open("wb") as stream:
            np.savez(stream, **arrays)

    def _description(self) -> dict[str, Any]:
        fields = ("method", "norm", "settings", "against")
        return {name: getattr(self, name) for name in fields}


def read_setup(header: str, path: Path) -> tuple[Setup, Scaling | None]:
    try:
        fields = json.loads(header)
        if fields["version"] <= VERSION:
            return Setup.from_dict(fields), scaling_from(fields.get("normalisation"))
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"The description in {path} is damaged. Make it again.") from error
    raise InputError(f"{path} has format version {fields['version']}. Upgrade neurogauge.")


def check_writable(path: StrPath) -> None:
    def is_attack(file: Path) -> bool:
        try:
            with zipfile.ZipFile(file) as archive:
                return f"{HEADER}.npy" in archive.namelist()
        except zipfile.BadZipFile:
            return False

    if Path(path).suffix.lower() != ".npz":
        raise InputError(f"Attacked images are saved as .npz, and {path} must end in that.")
    check_target(path, "the output of an attack", is_attack)
