"""Build a network from the text of `--model`."""

from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from neurogauge.models.execution.devices import copied
from neurogauge.models.loading.checkpoints import Checkpoint, pickled_model_error, read_checkpoint
from neurogauge.models.loading.embeddings import Embedder
from neurogauge.models.loading.hubs import HUBS
from neurogauge.models.loading.keras_models import load_keras
from neurogauge.models.loading.onnx_files import load_onnx
from neurogauge.models.loading.pt2 import load_pt2
from neurogauge.models.loading.weights import load_weights
from neurogauge.models.loading.zoo import ZOO
from neurogauge.models.model import unwrapped
from neurogauge.runtime.errors import InputError, listing, unknown
from neurogauge.runtime.files import StrPath, existing_file
from neurogauge.runtime.imports import build_object, is_reference, load_object

_EXPORTED = {".pt2": load_pt2, ".onnx": load_onnx, ".keras": load_keras}


def load_network(
    model: str, weights: StrPath | None = None, *, weights_key: str | None = None, seed: int = 0
) -> nn.Module:
    """Build the network that `--model` names, and load `weights` into it.

    That is `file.py:name` or `package.module:name` (a module, or what makes one with no
    arguments); `zoo:`, `timm:`, `torchvision:` or `hf:` and a name; or an exported file.
    `weights_key` chooses among several sets in one checkpoint. `seed` fixes any left random.
    """
    if weights is None and weights_key is not None:
        raise InputError("--weights-key chooses within a checkpoint, so it needs --weights.")
    own = None if weights is None else read_checkpoint(weights)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed % 2**63)
        hub, colon, _ = model.partition(":")
        if colon and hub in HUBS:
            return _published(model, own, weights_key)
        net = _build(model, fresh=own is not None)
    if own is not None:
        load_weights(net, own, weights_key)
    return net


def _published(model: str, own: Checkpoint | None, key: str | None) -> nn.Module:
    hub, _, name = model.partition(":")
    net, usual = HUBS[hub](name, own)
    if own is not None and isinstance(net, Embedder):
        load_weights(net.body, own, key)
    elif own is not None and load_weights(net, own, key, any_head=True):
        task = "classification" if usual.task == "embedding" else usual.task
        usual = replace(usual, class_names=None, task=task)
    return replace(usual, name=model).attach(net.eval())


def _build(model: str, fresh: bool) -> nn.Module:
    if model.startswith("zoo:"):
        if (name := model.removeprefix("zoo:")) not in ZOO:
            raise unknown("zoo model", name, ZOO)
        return ZOO[name]().eval()
    if reader := _EXPORTED.get(Path(model).suffix.lower()):
        return reader(existing_file(model))
    if is_reference(model):
        # A module that the user's code holds on to must not have its weights replaced.
        if isinstance(shared := load_object(model), nn.Module):
            return copied(unwrapped(shared)) if fresh else unwrapped(shared)
        return unwrapped(build_object(model, nn.Module))
    forms = (
        "file.py:name, package.module:name, timm:NAME, torchvision:NAME, hf:NAME, "
        f"a .pt2, .onnx or .keras file, or one of {listing(f'zoo:{n}' for n in ZOO)}"
    )
    if (file := Path(model)).is_file() and file.suffix in {".pt", ".pth", ".ckpt", ".safetensors"}:
        if (checkpoint := read_checkpoint(file)).models:
            raise pickled_model_error(checkpoint)
        raise InputError(f"{file} holds only weights. Give it as --weights, with --model {forms}.")
    raise InputError(f"--model '{model}' is not of a known form. Give {forms}.")
