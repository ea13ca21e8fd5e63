"""Repaired weights, under the keys and in the types of the user's own module."""

import json
from itertools import count
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from neurogauge.coverage.criterion import State
from neurogauge.models.loading.wrappers import Wrapper
from neurogauge.models.model import Model
from neurogauge.results.formats.versions import VERSIONS
from neurogauge.runtime.errors import InputError
from neurogauge.runtime.files import atomic, check_target


def under_own_keys(model: Model, repaired: State) -> State:
    """A wrapper such as DataParallel has other keys for the same tensors."""
    own = model.net.body if isinstance(model.net, Wrapper) else model.given
    inner = {id(tensor): name for name, tensor in model.net.state_dict(keep_vars=True).items()}
    return {
        key: repaired[inner[id(tensor)]].to(tensor.dtype).contiguous().clone()
        for key, tensor in own.state_dict(keep_vars=True).items()
        if isinstance(tensor, Tensor)
    }


def name_for(out: Path, accepted: bool) -> Path:
    return out if accepted else out.with_name(f"{out.stem}.rejected{out.suffix}")


def check_out(out: Path, original: str) -> None:
    """Only an earlier repair is replaced, and never the one that is being repaired."""
    if out.suffix != ".safetensors":
        raise InputError(f"Repaired weights are safetensors. Name them {out.stem}.safetensors.")
    for file in (name_for(out, True), name_for(out, False)):
        check_target(file, "the weights of an earlier repair", lambda path: bool(_header(path)))
        if file.is_file() and _header(file).get("weights") == original:
            raise InputError(f"{file} holds the weights that are to be repaired. Give another -o.")


def set_aside(out: Path) -> Path | None:
    """An earlier repair's weights must not pass for those of one that was rejected."""
    if not out.is_file():
        return None
    names = (out.with_name(f"{out.stem}.earlier-{n}{out.suffix}") for n in count(1))
    return out.rename(next(name for name in names if not name.exists()))


def write_weights(file: Path, weights: State, header: dict[str, Any]) -> None:
    # "pt" is what the model hub's loaders expect.
    header = {"version": VERSIONS["repaired weights"], **header}
    metadata = {"format": "pt", "neurogauge": json.dumps(header)}
    with atomic(file) as draft:
        draft.write_bytes(save(weights, metadata))


def _header(file: Path) -> dict[str, Any]:
    try:
        with safe_open(file, "pt") as stored:
            return dict(json.loads((stored.metadata() or {}).get("neurogauge", "{}")))
    except (OSError, SafetensorError, TypeError, ValueError):
        return {}
