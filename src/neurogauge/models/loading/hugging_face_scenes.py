"""The detectors and segmenters of transformers."""

import copy
from functools import partial
from typing import Any

from torch import nn

from neurogauge.models.defaults import Defaults
from neurogauge.models.loading.checkpoints import Checkpoint
from neurogauge.models.loading.class_counts import classes_in
from neurogauge.models.loading.framing import matched_framing
from neurogauge.models.loading.processors import stated_defaults
from neurogauge.models.loading.publishers import Publisher
from neurogauge.models.loading.wrappers import Detector, MaskClassifier, Segmenter, Wrapper
from neurogauge.runtime.errors import InputError, warn

_MASK_CLASSIFIERS = ("maskformer", "mask2former")


def scene_maker(hub: Any, name: str, config: Any, weights: Checkpoint | None) -> Any:
    """The class that builds the model, if it is a detector or a segmenter, or else None."""
    kinds = " ".join(config.architectures or ())
    if config.model_type in _MASK_CLASSIFIERS:
        return hub.AutoModelForUniversalSegmentation
    if type(config) in hub.MODEL_FOR_SEMANTIC_SEGMENTATION_MAPPING and (
        "SemanticSegmentation" in kinds
        # A published backbone, such as SegFormer's, that was fine-tuned with a decoder.
        or (weights is not None and weights.find("decode_head.classifier.weight") is not None)
    ):
        return hub.AutoModelForSemanticSegmentation
    if type(config) in hub.MODEL_FOR_OBJECT_DETECTION_MAPPING and "Segmentation" not in kinds:
        return hub.AutoModelForObjectDetection
    if "Segmentation" in kinds or "ObjectDetection" in kinds:
        raise InputError(
            f"hf:{name} is a {kinds}, which needs a prompt or a post-processing that is not "
            "supported. Give a module of your own that calls it, and returns boxes or logits."
        )
    return None


def fitted(maker: Any, config: Any, weights: Checkpoint) -> nn.Module:
    """An untrained model with as many classes as `weights` has."""

    def make(classes: int) -> Any:
        own = copy.deepcopy(config)
        if classes != own.num_labels:
            own.num_labels = classes  # This drops the names too.
        return maker.from_config(own, dtype="float32")

    net: nn.Module = make(classes_in(weights, make, config.num_labels))
    return net


def drop_dropout(config: Any) -> None:
    """A detector's loss is taken without dropout, which these do not keep in modules."""
    for key, value in config.to_dict().items():
        if key.endswith(("dropout", "layerdrop")) and isinstance(value, float):
            setattr(config, key, 0.0)


def wrapped(hub: Any, name: str, body: Any) -> tuple[Wrapper, Defaults]:
    processor = hub.AutoImageProcessor.from_pretrained(name)
    stated = stated_defaults(processor.to_dict())
    if stated.crop:
        processor.do_center_crop = False
        if stated.crop != stated.resize:
            warn(f"The publisher of hf:{name} crops its input. Here it sees the whole picture.")
    publisher = Publisher(name, 3, partial(processor, return_tensors="pt"))
    framing = matched_framing(publisher, stated, f"hf:{name}")
    net: Wrapper
    if type(body.config) in hub.MODEL_FOR_OBJECT_DETECTION_MAPPING:
        net = Detector(body, framing, processor.post_process_object_detection)
    elif body.config.model_type in _MASK_CLASSIFIERS:
        net = MaskClassifier(body, framing)
    else:
        net = Segmenter(body, framing)
    labels = body.config.id2label
    published, _ = processor.get_image_processor_dict(name)
    names = tuple(labels.get(n, "N/A").split(",")[0].strip() for n in range(len(labels)))
    return net, Defaults(
        mean=stated.mean,
        std=stated.std,
        task="detection" if isinstance(net, Detector) else "segmentation",
        class_names=None if all(one.startswith("LABEL_") for one in names) else names,
        # Older files have the second key, which the processor no longer keeps.
        masks_from_one=any(map(published.get, ("do_reduce_labels", "reduce_labels"))),
    )
