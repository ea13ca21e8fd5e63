"""The preprocessing that one of transformers' image processors stands for."""

import json
from functools import partial
from typing import Any

import numpy as np

from neurogauge.models.defaults import Defaults
from neurogauge.models.loading.publishers import Publisher, matched, timm_defaults


def image_defaults(processor: Any, name: str, config: Any) -> Defaults:
    steps = partial(processor, return_tensors="pt")
    if hasattr(processor, "data_config"):  # One of timm's models.
        return timm_defaults(processor.data_config, steps)
    published, _ = processor.get_image_processor_dict(name)
    channels = getattr(config, "num_channels", 3)
    publisher = Publisher(json.dumps(published, sort_keys=True), channels, steps)
    return matched(stated_defaults(processor.to_dict()), publisher)


def stated_defaults(steps: dict[str, Any]) -> Defaults:
    """What a processor's settings most often mean."""

    def sides(size: dict[str, int] | None) -> tuple[int, ...] | None:
        found = ((size or {}).get(key) for key in ("shortest_edge", "height", "width"))
        return tuple(side for side in found if side) or None

    resize = sides(steps.get("size")) if steps.get("do_resize") else None
    crop = sides(steps.get("crop_size")) if steps.get("do_center_crop") else None
    if resize and len(resize) == 1 and not crop and (share := steps.get("crop_pct")):
        # ConvNeXt's rule, which ResNet shares: large sizes are warped, and the others cropped.
        resize, crop = (
            (resize * 2, None) if resize[0] >= 384 else ((int(resize[0] / share),), resize)
        )
    unit = 255 * steps["rescale_factor"] if steps.get("do_rescale") else 255
    mean, std = (
        (steps["image_mean"], steps["image_std"]) if steps.get("do_normalize") else ([0], [1])
    )
    return Defaults(
        mean=tuple(number / unit for number in np.atleast_1d(mean).tolist()),
        std=tuple(number / unit for number in np.atleast_1d(std).tolist()),
        resize=resize,
        crop=crop,
        interpolation="bicubic" if steps.get("resample") == 3 else "bilinear",
    )
