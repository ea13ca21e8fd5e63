"""Build a network from the text of `--model`."""

import copy
from pathlib import Path

import torch
from torch import nn

from neurogauge.models.checkpoints import read_tensors
from neurogauge.models.model import unwrapped
from neurogauge.models.weights import load_weights
from neurogauge.models.zoo import ZOO
from neurogauge.runtime.errors import InputError, listing, unknown
from neurogauge.runtime.files import StrPath
from neurogauge.runtime.imports import build_object, is_reference, load_object


def load_network(
    model: str, weights: StrPath | None = None, *, weights_key: str | None = None, seed: int = 0
) -> nn.Module:
    """Build `zoo:NAME`, `file.py:name` or `package.module:name`, and load `weights` into it.

    `name` is a module, or a class or function that makes one with no arguments. `weights_key`
    chooses among several sets in one checkpoint. `seed` fixes any weights left random.
    """
    if weights is None and weights_key is not None:
        raise InputError("--weights-key chooses within a checkpoint, so it needs --weights.")
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed % 2**63)
        net = _build(model, fresh=weights is not None)
    if weights is not None:
        load_weights(net, weights, weights_key)
    return net


def _build(model: str, fresh: bool) -> nn.Module:
    if model.startswith("zoo:"):
        if (name := model.removeprefix("zoo:")) not in ZOO:
            raise unknown("zoo model", name, ZOO)
        return ZOO[name]().eval()
    if is_reference(model):
        # A module that the user's code holds on to must not have its weights replaced.
        if isinstance(shared := load_object(model), nn.Module):
            return copy.deepcopy(unwrapped(shared)) if fresh else unwrapped(shared)
        return unwrapped(build_object(model, nn.Module))
    forms = f"file.py:name, package.module:name or one of {listing(f'zoo:{n}' for n in ZOO)}"
    if (file := Path(model)).is_file() and file.suffix in {".pt", ".pth", ".ckpt", ".safetensors"}:
        read_tensors(file)  # Explains how to convert a pickled model or TorchScript.
        raise InputError(f"{file} holds only weights. Give it as --weights, with --model {forms}.")
    raise InputError(f"--model '{model}' is not of a known form. Give {forms}.")
