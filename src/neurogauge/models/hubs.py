"""Published models: timm's, torchvision's and the model hub's, with their own preprocessing."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from torch import nn

from neurogauge.models.defaults import Defaults
from neurogauge.runtime.errors import InputError, listing, reason, unknown, warn
from neurogauge.runtime.extras import require_extra

Published = tuple[nn.Module, Defaults]
_UNSUPPORTED = ("do_flip_channel_order", "include_top", "rescale_offset", "do_pad")


@contextmanager
def _fetching(spec: str, cure: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # Each library, and its network client, has its own types.
        raise InputError(f"{spec} cannot be loaded ({reason(error)[:300]}). {cure}") from error


def _timm(name: str, pretrained: bool) -> Published:
    timm = require_extra("timm", "timm", f"timm:{name}")
    if ":" not in name and not timm.is_model(name):
        raise unknown("timm model", name, timm.list_models(f"{name[:4]}*") or ["resnet50"])
    with _fetching(f"timm:{name}", "Check the name and the network, or give --weights."):
        net = timm.create_model(name, pretrained=pretrained)
    config = timm.data.resolve_model_data_config(net)
    size, names = tuple(config["input_size"][1:]), net.pretrained_cfg.get("label_names")
    sides = tuple(math.floor(side / config["crop_pct"]) for side in size)
    if not names and (subset := timm.data.infer_imagenet_subset(net)):
        info = timm.data.ImageNetInfo(subset)
        names = [info.index_to_description(n).split(",")[0] for n in range(info.num_classes())]
    keeps_shape = config.get("crop_mode") != "squash" and size[0] == size[1]
    return net, Defaults(
        mean=tuple(config["mean"]),
        std=tuple(config["std"]),
        resize=sides[:1] if keeps_shape else sides,
        crop=size,
        interpolation="bicubic" if config["interpolation"] == "bicubic" else "bilinear",
        class_names=names and tuple(names),
    )


def _torchvision(name: str, pretrained: bool) -> Published:
    models = require_extra("torchvision.models", "torchvision", f"torchvision:{name}")
    family, _, version = name.partition(".")
    if family not in models.list_models(models):
        raise unknown("torchvision model", family, models.list_models(models))
    versions = models.get_model_weights(family).__members__
    if (weights := versions.get(version.upper() or "DEFAULT")) is None:
        raise unknown(f"set of weights for {family}", version, versions)
    with _fetching(f"torchvision:{name}", "Check the network, or give --weights."):
        # These two rescale their input only when loaded with weights, as for any fine-tuning.
        rescaling = {"transform_input": True, "init_weights": False}
        options = rescaling if family in ("googlenet", "inception_v3") and not pretrained else {}
        if options and family == "googlenet":
            options["aux_logits"] = False
        net = models.get_model(family, weights=weights if pretrained else None, **options)
    steps = weights.transforms()
    return net, Defaults(
        mean=tuple(steps.mean),
        std=tuple(steps.std),
        resize=tuple(steps.resize_size),
        crop=tuple(steps.crop_size),
        interpolation=steps.interpolation.value,
        class_names=tuple(weights.meta["categories"]),
    )


@dataclass(frozen=True)
class Tokenizer:
    """From one text to its token numbers. The fields are its fingerprint."""

    vocabulary: int
    longest: int
    sample: tuple[int, ...]
    _encode: Callable[..., Any] = field(repr=False)

    def __call__(self, text: str) -> Any:
        return self._encode(text, truncation=True, max_length=self.longest)


def _hub(name: str, pretrained: bool) -> Published:
    hub = require_extra("transformers", "hf", f"hf:{name}")
    with _fetching(f"hf:{name}", "Check the name and the network."), _quiet(hub):
        config = hub.AutoConfig.from_pretrained(name, trust_remote_code=False)
        sees = type(config) in hub.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING
        if not sees and type(config) not in hub.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING:
            raise InputError(
                f"hf:{name} is a {config.model_type}, which classifies no image or text."
            )
        maker = (
            hub.AutoModelForImageClassification if sees else hub.AutoModelForSequenceClassification
        )
        if pretrained:
            net, info = maker.from_pretrained(name, output_loading_info=True, dtype="float32")
            if lacking := [key for key in info["missing_keys"] if "num_batches" not in key]:
                warn(f"hf:{name} has no trained {min(lacking)}. Give fine-tuned --weights.")
        else:
            net = maker.from_config(config, dtype="float32")
        if sees:
            usual = _image_defaults(hub.AutoImageProcessor.from_pretrained(name).to_dict())
        else:
            usual = Defaults(transform=_tokenizer(hub.AutoTokenizer.from_pretrained(name), net))
    names = tuple(config.id2label[n].split(",")[0] for n in range(config.num_labels))
    return net, replace(usual, class_names=None if names[0] == "LABEL_0" else names)


@contextmanager
def _quiet(hub: Any) -> Iterator[None]:
    """The library prints nothing unless asked."""
    shown, level = hub.logging.is_progress_bar_enabled(), hub.logging.get_verbosity()
    hub.logging.disable_progress_bar()
    hub.logging.set_verbosity_error()
    try:
        yield
    finally:
        hub.logging.set_verbosity(level)
        if shown:
            hub.logging.enable_progress_bar()


def _tokenizer(encode: Any, net: Any) -> Tokenizer:
    if getattr(net.config, "pad_token_id", 0) is None:  # A decoder asks for one, to batch at all.
        net.config.pad_token_id = -1
    longest = min(encode.model_max_length, getattr(net.config, "max_position_embeddings", 512))
    return Tokenizer(len(encode), longest, tuple(encode("A naïve Test, 42!")["input_ids"]), encode)


def _image_defaults(steps: dict[str, Any]) -> Defaults:
    def sides(size: dict[str, int] | None) -> tuple[int, ...] | None:
        found = ((size or {}).get(key) for key in ("shortest_edge", "height", "width"))
        return tuple(side for side in found if side) or None

    unusual = [key for key in _UNSUPPORTED if steps.get(key)]
    unusual += ["crop_pct"] * bool(steps.get("crop_pct") and steps.get("do_center_crop"))
    if unusual:
        warn(
            f"The published preprocessing has {listing(unusual)}, which is left out. "
            "Add it with --transform."
        )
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
        mean=tuple(number / unit for number in mean),
        std=tuple(number / unit for number in std),
        resize=resize,
        crop=crop,
        interpolation="bicubic" if steps.get("resample") == 3 else "bilinear",
    )


# Each takes a name, and whether to fetch the published weights.
HUBS: dict[str, Callable[[str, bool], Published]] = {
    "timm": _timm,
    "torchvision": _torchvision,
    "hf": _hub,
}
