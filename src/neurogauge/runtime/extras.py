"""Libraries that only some models and files need."""

from importlib import import_module
from typing import Any

from neurogauge.runtime.errors import InputError, reason


def require_extra(module: str, extra: str, purpose: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"{purpose} needs the extra '{extra}' ({reason(error)}). "
            f'In the clone of neurogauge, run: pip install ".[{extra}]"'
        ) from error
