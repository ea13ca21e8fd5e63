"""The `.npz` of an attack."""

import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from neurogauge.results.adversarial import Adversarial
from neurogauge.results.formats import records
from neurogauge.results.formats.versions import VERSIONS, require_readable
from neurogauge.results.setup import Scaling, Setup
from neurogauge.runtime.errors import InputError
from neurogauge.runtime.files import StrPath, atomic, check_target

HEADER = "neurogauge"  # The member of the archive that describes it, as JSON.
SIDE = "side/"  # Before the name of each side input.


def write_attack(attack: Adversarial, path: StrPath) -> None:
    check_writable(path)
    header = {
        "version": VERSIONS["attack"],
        **records.write_setup(attack.setup),
        "method": attack.method,
        "norm": attack.norm,
        "settings": attack.settings,
        "against": attack.against,
        "normalisation": attack.normalisation,
    }
    arrays: dict[str, Any] = {
        HEADER: json.dumps(header),
        "success": attack.success,
        "x": attack.x,
        "y": attack.y,
        "index": attack.index,
        "before": attack.before,
        "after": attack.after,
        "distances": attack.distances,
        **{SIDE + name: array for name, array in attack.side.items()},
    }
    with atomic(path) as draft, draft.open("wb") as stream:
        np.savez(stream, **{name: array for name, array in arrays.items() if array is not None})


def read_setup(header: str, path: Path) -> tuple[Setup, Scaling | None]:
    try:
        stored = json.loads(header)
        require_readable("attack", stored["version"], path)
        return records.read_setup(stored), records.read_scaling(stored.get("normalisation"))
    except InputError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"The description in {path} is damaged. Make it again.") from error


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
