"""The trained segmenter and detectors that the benchmarks test, and references for them."""

import contextlib
import io
from collections import OrderedDict
from itertools import accumulate

import torch
from common import DATA
from PIL import Image
from torch import nn
from torch.nn import functional as F
from torchvision.ops import batched_nms

# ESPNet's normalisation, for BGR pixels in [0, 1]. It was trained on inputs that were divided by
# 255 once more than is usual, which is why the deviations are in grey levels.
MEAN = (110.92 / 255, 108.82 / 255, 105.59 / 255)
STD = (72.39, 73.07, 70.19)
FASTESTDET_SIDE = 352


def _named(**parts):
    return nn.Sequential(OrderedDict(parts))


def _conv(given, made, size, stride=1, dilation=1):
    padding = size // 2 * dilation
    return _named(conv=nn.Conv2d(given, made, size, stride, padding, dilation, bias=False))


def _activation(width, **before):
    return _named(**before, bn=nn.BatchNorm2d(width, eps=1e-3), act=nn.PReLU(width))


def _doubling(width):
    return nn.ConvTranspose2d(width, width, 2, stride=2, bias=False)


class _Pyramid(nn.Module):
    """Narrows its input, and then looks at it with five dilations side by side."""

    def __init__(self, given, made, stride):
        super().__init__()
        narrow = made // 5
        self.c1 = _conv(given, narrow, 1 if stride == 1 else 3, stride)
        self.d1 = _conv(narrow, made - 4 * narrow, 3)
        self.d2, self.d4, self.d8, self.d16 = (
            _conv(narrow, narrow, 3, dilation=dilation) for dilation in (2, 4, 8, 16)
        )

    def branches(self, x):
        x = self.c1(x)
        dilated = (branch(x) for branch in (self.d2, self.d4, self.d8, self.d16))
        return torch.cat([self.d1(x), *accumulate(dilated)], 1)


class _Block(_Pyramid):
    def __init__(self, given, made):
        super().__init__(given, made, stride=1)
        self.bn, self.residual = _activation(made), given == made

    def forward(self, x):
        return self.bn(x + self.branches(x) if self.residual else self.branches(x))


class _Halving(_Pyramid):
    def __init__(self, given, made):
        super().__init__(given, made, stride=2)
        self.bn, self.act = _activation(made)

    def forward(self, x):
        return self.act(self.bn(self.branches(x)))


class _Encoder(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.level1 = _activation(16, conv=_conv(3, 16, 3, stride=2).conv)
        self.b1 = _activation(19)
        self.level2_0 = _Halving(19, 64)
        self.level2 = nn.Sequential(*(_Block(64, 64) for _ in range(2)))
        self.b2 = _activation(131)
        self.level3_0 = _Halving(131, 128)
        self.level3 = nn.Sequential(*(_Block(128, 128) for _ in range(8)))
        self.b3 = _activation(256)
        self.classifier = _conv(256, classes, 1)

    def forward(self, x):
        """Features at a half and a quarter of the image's size, and logits at an eighth."""
        small = F.avg_pool2d(x, 3, 2, 1)
        half = self.b1(torch.cat([self.level1(x), small], 1))
        x = self.level2_0(half)
        quarter = self.b2(torch.cat([self.level2(x), x, F.avg_pool2d(small, 3, 2, 1)], 1))
        x = self.level3_0(quarter)
        return half, quarter, self.classifier(self.b3(torch.cat([x, self.level3(x)], 1)))


class ESPNet(nn.Module):
    """ESPNet (Mehta et al.) for CamVid. It takes normalised BGR, with sides that 8 divides.

    Its twelfth output is for unlabelled pixels.
    """

    def __init__(self, classes=12):
        super().__init__()
        self.encoder = _Encoder(classes)
        self.br = nn.BatchNorm2d(classes, eps=1e-3)
        self.up_l3 = nn.Sequential(_doubling(classes))
        self.level3_C = _conv(131, classes, 1)
        self.combine_l2_l3 = nn.Sequential(_activation(2 * classes), _Block(2 * classes, classes))
        self.up_l2 = nn.Sequential(_doubling(classes), _activation(classes))
        self.conv = _activation(classes, conv=_conv(classes + 19, classes, 3).conv)
        self.classifier = _doubling(classes)

    def forward(self, x):
        half, quarter, eighth = self.encoder(x)
        x = torch.cat([self.level3_C(quarter), self.up_l3(self.br(eighth))], 1)
        x = self.up_l2(self.combine_l2_l3(x))
        return self.classifier(self.conv(torch.cat([x, half], 1)))


def fastestdet_boxes(raw):
    """From FastestDet's grid, of shape (N, 85, 22, 22), to each image's best 100 boxes."""
    cells = raw.shape[-1]
    steps = torch.arange(cells, device=raw.device)
    corners = torch.stack(torch.meshgrid(steps, steps, indexing="xy"))
    centres, sizes = (corners + raw[:, 1:3].tanh()) / cells, raw[:, 3:5].sigmoid()
    every_box = FASTESTDET_SIDE * torch.cat([centres - sizes / 2, centres + sizes / 2], 1)
    best, classes = raw[:, 5:].flatten(2).max(1)
    every_score = raw[:, 0].flatten(1) ** 0.6 * best**0.4
    found = []
    for boxes, labels, scores in zip(every_box.flatten(2).mT, classes, every_score, strict=True):
        kept = batched_nms(boxes, scores, labels, iou_threshold=0.45)[:100]
        found.append({"boxes": boxes[kept], "labels": labels[kept], "scores": scores[kept]})
    return found


def coco_scores(detect):
    """pycocotools' mAP on coco-val. `detect` gives a PIL image's boxes, with COCO's ids."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    with contextlib.redirect_stdout(io.StringIO()), torch.no_grad():
        truth, rows = COCO(DATA / "coco-val/instances.json"), []
        for number, entry in truth.imgs.items():
            found = detect(Image.open(DATA / "coco-val/images" / entry["file_name"]).convert("RGB"))
            columns = (found[key].tolist() for key in ("boxes", "labels", "scores"))
            for (left, top, right, bottom), label, score in zip(*columns, strict=True):
                box = [left, top, right - left, bottom - top]
                rows.append({"image_id": number, "category_id": label, "bbox": box, "score": score})
        scorer = COCOeval(truth, truth.loadRes(rows), "bbox")
        scorer.evaluate()
        scorer.accumulate()
        scorer.summarize()
    return {"map": float(scorer.stats[0]), "map50": float(scorer.stats[1])}


def detr_reference():
    """DETR's mAP by transformers' own pipeline, one image at a time, with nothing of ours."""
    from transformers import AutoImageProcessor, AutoModelForObjectDetection

    processor = AutoImageProcessor.from_pretrained("facebook/detr-resnet-50")
    net = AutoModelForObjectDetection.from_pretrained("facebook/detr-resnet-50").eval()

    def detect(image):
        output = net(**processor(image, return_tensors="pt"))
        sizes = [(image.height, image.width)]
        return processor.post_process_object_detection(output, threshold=0, target_sizes=sizes)[0]

    return coco_scores(detect)
