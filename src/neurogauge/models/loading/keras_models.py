"""Keras 3 models, which on the torch backend are made of torch calls."""

import os
from importlib import import_module
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from neurogauge.models.loading.exported import Foreign
from neurogauge.runtime.errors import InputError, ModelError, reason
from neurogauge.runtime.extras import require_extra

_BACKEND = "Keras must run on torch. Set KERAS_BACKEND=torch before it is imported."


def load_keras(path: Path) -> nn.Module:
    os.environ.setdefault("KERAS_BACKEND", "torch")
    if os.environ["KERAS_BACKEND"] != "torch":
        raise InputError(_BACKEND)
    keras = require_extra("keras", "keras", "A Keras model")
    try:
        model = keras.saving.load_model(path, compile=False, safe_mode=True)
    except Exception as error:
        raise InputError(
            f"{path} cannot be loaded ({reason(error)[:200]}). If it has layers of your own, "
            "load it in a function, and give that as --model file.py:name."
        ) from error
    return from_keras(model)


def is_keras(net: object) -> bool:
    return any(kind.__module__.startswith("keras.") for kind in type(net).__mro__)


def from_keras(model: Any) -> nn.Module:
    shape = getattr(model, "input_shape", (None,))
    if not isinstance(model, nn.Module):
        raise InputError(_BACKEND)
    if not isinstance(shape, tuple):
        raise ModelError("The Keras model takes several inputs. It must take one tensor.")
    embeds = any(type(part).__name__ == "Embedding" for part in model.modules())
    return _Keras(model, shape[1:], embeds)


class _Keras(Foreign):
    def forward(self, x: Tensor) -> object:
        """Keras would move every tensor to a default device of its own."""
        with import_module("keras").device(str(x.device)):
            return super().forward(x)
