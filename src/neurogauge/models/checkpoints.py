"""Read the tensors of a weights file, without running any code from it."""

import pickle
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from neurogauge.runtime.errors import InputError, reason


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Every tensor in the file, with the keys of nested dictionaries joined by dots."""
    with path.open("rb") as stream:
        start = stream.read(9)
    if start[8:] == b"{" or path.suffix == ".safetensors":
        try:
            return load_file(path)
        except SafetensorError as error:
            raise _damaged(path, error) from error
    if _is_torchscript(path):
        raise InputError(
            f"{path} is TorchScript, whose layers cannot be observed. Save its weights, and give "
            "the Python module that it was made from as --model:\n"
            f"  scripted = torch.jit.load({str(path)!r})\n"
            "  safetensors.torch.save_file(scripted.state_dict(), 'weights.safetensors')"
        )
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        if isinstance(error, pickle.UnpicklingError) and start.startswith((b"PK", b"\x80")):
            raise InputError(
                f"{path} holds pickled Python objects, such as a whole model, and loading those "
                "can run any code. If you trust the file, convert it once:\n"
                f"  saved = torch.load({str(path)!r}, map_location='cpu', weights_only=False)\n"
                "  state = saved.state_dict()  # Of a checkpoint: saved['state_dict']\n"
                "  safetensors.torch.save_file(state, 'weights.safetensors')"
            ) from error
        raise _damaged(path, error) from error
    return dict(_flattened(checkpoint, ""))


def _flattened(value: object, key: str) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield key.removesuffix("."), value
    elif isinstance(value, Mapping | list | tuple):
        for name, member in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _flattened(member, f"{key}{name}.")


def _is_torchscript(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name.endswith("/constants.pkl") for name in archive.namelist())
    except zipfile.BadZipFile:
        return False


def _damaged(path: Path, error: Exception) -> InputError:
    return InputError(
        f"{path} is truncated, or is neither safetensors nor a PyTorch checkpoint "
        f"({reason(error)[:120]}). Fetch or save it again."
    )
