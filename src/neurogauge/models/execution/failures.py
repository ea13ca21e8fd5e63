"""Say why a model failed: its own error first, and a cure only where the cause is shown."""

import sysconfig
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from neurogauge.runtime.errors import reason

_NOT_THE_MODEL = (Path(torch.__file__).parent, Path(__file__).parents[2])
_USUAL_SIDES = (224, 32, 28, 64, 96, 128, 256, 299, 384, 48, 16, 8)


def located(error: BaseException) -> str:
    """An exception, with the last line that led to it in the user's code, or else a library's."""

    def under(frame: traceback.FrameSummary, folders: Sequence[Path | str]) -> bool:
        return any(Path(frame.filename).is_relative_to(folder) for folder in folders)

    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.line and not under(frame, _NOT_THE_MODEL)
    ]
    installed = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
    frames = [frame for frame in frames if not under(frame, installed)] or frames
    if not frames:
        return reason(error)
    last = frames[-1]
    return f"{reason(error)}, at {Path(last.filename).name}:{last.lineno} (`{last.line}`)"


def stated_size_advice(stated: Sequence[int | None] | None, x: Tensor) -> str:
    """A sentence if the model states a (C, H, W) whose size these images lack, and else nothing."""
    if stated is None or len(stated) != 3 or x.ndim != 4:
        return ""
    height, width = stated[1] or x.shape[2], stated[2] or x.shape[3]
    if (height, width) == x.shape[2:]:
        return ""
    return f" It takes images of {height}x{width}: give them that size with --resize or --crop."


def tried_size_advice(run: Callable[[Tensor], object], x: Tensor) -> str:
    """A sentence if the model runs on the same images at a usual size, and else nothing."""
    for side in _USUAL_SIDES:
        if x.shape[2:] == (side, side):
            continue
        try:
            run(F.interpolate(x, (side, side)))
        except Exception:  # Whatever it is, this size is no cure.
            continue
        return (
            f" It runs on the same images at {side}x{side}, so their size is the cause: give "
            "them the size that it was trained on with --resize or --crop."
        )
    return ""
