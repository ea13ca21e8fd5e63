"""The boxes or the mask of a saved image, in a file beside it."""

import zipfile
import zlib
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from neurogauge.runtime.errors import InputError
from neurogauge.runtime.files import atomic


def labels_file(image: Path) -> Path:
    return image.with_suffix(".labels.npz")


def save_labels(file: Path, labels: Tensor) -> None:
    with atomic(file) as draft, draft.open("wb") as stream:
        np.savez_compressed(stream, labels=labels.cpu().numpy())


def load_labels(file: Path, cure: str) -> Tensor:
    try:
        with np.load(file) as stored:
            return torch.from_numpy(stored["labels"])
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{file} is missing or damaged. {cure}") from error
