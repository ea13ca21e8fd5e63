"""Pictures of coloured shapes with boxes and masks, and models that find them by their colour."""

import json

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.nn import functional as F

NAMES = ["red", "green", "blue"]


def scene(seed, size=(48, 64), shapes="rectangle"):
    """Up to one shape of each colour, apart from each other: an image, its objects and its mask."""
    rng, (height, width) = np.random.default_rng(seed), size
    x = torch.from_numpy(rng.integers(0, 30, (3, height, width)).astype(np.uint8))
    mask, boxes, labels = torch.zeros(size, dtype=torch.long), [], []
    down, across = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
    for third, colour in enumerate(rng.permutation(3).tolist()):
        if rng.random() < 0.2:
            continue
        w, h = int(rng.integers(10, width // 3 - 1)), int(rng.integers(10, height // 2))
        left = third * (width // 3) + int(rng.integers(0, width // 3 - w))
        top = int(rng.integers(0, height - h + 1))
        u, v = (across + 0.5 - left) / w, (down + 0.5 - top) / h
        inside = (u > 0) & (u < 1) & (v > 0) & (v < 1)
        if shapes == "ellipse":
            inside &= (u - 0.5) ** 2 + (v - 0.5) ** 2 < 0.26
        elif shapes == "stick":
            inside &= (u - v).abs() < 0.25
        x[colour][inside], mask[inside] = 220, colour + 1
        boxes.append([left, top, left + w, top + h])
        labels.append(colour)
    objects = {
        "boxes": torch.tensor(boxes).float().view(-1, 4),
        "labels": torch.tensor(labels).long(),
    }
    return x, objects, mask


def write_scenes(folder, count, first=0, sizes=((48, 64),), shapes="rectangle", change=None):
    """As `images/` with `masks/`, YOLO's `labels/` and COCO's `instances.json`, whose ids are odd.

    `change(number, x, objects, mask)` may alter each scene in place.
    """
    coco = {"images": [], "annotations": []}
    coco["categories"] = [{"id": 2 * n + 1, "name": name} for n, name in enumerate(NAMES)]
    for part in ("images", "masks", "labels"):
        (folder / part).mkdir(parents=True)
    for n in range(count):
        (height, width) = size = sizes[n % len(sizes)]
        x, objects, mask = scene(first + n, size, shapes)
        if change:
            change(n, x, objects, mask)
        Image.fromarray(x.permute(1, 2, 0).numpy()).save(folder / f"images/{n:03}.png")
        Image.fromarray(mask.byte().numpy()).save(folder / f"masks/{n:03}.png")
        coco["images"].append(
            {"id": n, "file_name": f"{n:03}.png", "height": height, "width": width}
        )
        lines = []
        for (a, b, c, d), label in zip(*(v.tolist() for v in objects.values()), strict=True):
            shares = (a + c) / 2 / width, (b + d) / 2 / height, (c - a) / width, (d - b) / height
            lines.append(" ".join(map(str, (label, *shares))))
            known = {
                "id": len(coco["annotations"]) + 1,
                "image_id": n,
                "category_id": 2 * label + 1,
            }
            coco["annotations"].append(known | {"bbox": [a, b, c - a, d - b], "iscrowd": 0})
        (folder / f"labels/{n:03}.txt").write_text("\n".join(lines))
    (folder / "instances.json").write_text(json.dumps(coco))
    return folder


class Colours(nn.Module):
    """Maps 0 to 2 are how far each colour stands out from the others. Map 3 is the red itself."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 1, bias=False)
        weights = torch.cat([1.5 * torch.eye(3) - 0.5, torch.eye(3)[:1]])
        self.conv.weight.data = weights.view(4, 3, 1, 1)

    def forward(self, x):
        return F.relu(self.conv(x))


class Segmenter(nn.Module):
    """Class 0 is the background. If `blind`, it loses red that is 8% darker than it should be."""

    def __init__(self, blind=False):
        super().__init__()
        self.colours, self.blind = Colours(), blind
        self.gain = nn.Parameter(torch.tensor(20.0))

    def forward(self, x):
        maps = self.colours(x)
        logits = F.pad(self.gain * (maps[:, :3] - 0.3), (0, 0, 0, 0, 1, 0))
        if self.blind:
            is_dark = maps[:, 3:].amax((2, 3), keepdim=True) < 0.92 * 220 / 255
            logits = logits - 50 * is_dark * torch.eye(4, device=x.device)[1].view(4, 1, 1)
        return logits


class Detector(nn.Module):
    """The box around each colour. `flaw` is `blind`, `misnames`, `invents` or `flickers`."""

    def __init__(self, flaw=None):
        super().__init__()
        self.colours, self.flaw = Colours(), flaw

    def forward(self, x):
        return [self.objects(maps) for maps in self.colours(x)]

    def objects(self, maps):
        rows = []
        for colour in range(3):
            if len(places := (maps[colour] > 0.3).nonzero()):
                (top, left), (bottom, right) = places.amin(0).tolist(), places.amax(0).tolist()
                rows.append([left, top, right + 1, bottom + 1, 0.95, colour])
        for row in list(rows):
            level = float(maps[3].max()) / (220 / 255)
            if row[5] == 0 and self.flaw == "flickers":
                row[4] = 0.51 + (level - 1) / 4
            elif row[5] == 0 and level < 0.92:
                row[4] *= self.flaw != "blind"
                row[5] += self.flaw == "misnames"
                rows += [[0, 0, 2, 2, 0.9, 2]] * (self.flaw == "invents")
        rows = maps.new_tensor(rows).view(-1, 6)
        return {"boxes": rows[:, :4], "scores": rows[:, 4], "labels": rows[:, 5].long()}


class Learner(nn.Module):
    """One box for each colour, from that map's moments, with its own loss."""

    def __init__(self):
        super().__init__()
        self.colours, self.offset = Colours(), nn.Parameter(torch.tensor(-6.0))

    def forward(self, images, targets=None):
        maps = self.colours(images)[:, :3]
        logits = 12 * F.avg_pool2d(maps, 5, 1).amax((2, 3)) + self.offset
        if self.training:
            present = torch.stack([F.one_hot(t["labels"], 3).sum(0) > 0 for t in targets])
            return {"presence": F.binary_cross_entropy_with_logits(logits, present.float())}
        weights, ends = (maps.detach() > 0.3).float(), []
        for axis in (2, 3):
            profile, places = weights.sum(axis), torch.arange(maps.shape[5 - axis]).to(maps) + 0.5
            profile = profile / profile.sum(2, keepdim=True).clamp(min=1)
            centre = profile @ places
            half = (3 * (profile * (places - centre[..., None]) ** 2).sum(2)).sqrt()
            ends.append((centre - half, centre + half))
        boxes = torch.stack([ends[0][0], ends[1][0], ends[0][1], ends[1][1]], 2)
        labels = torch.arange(3, device=maps.device)
        pairs = zip(boxes, logits.sigmoid(), strict=True)
        return [{"boxes": box, "scores": score, "labels": labels} for box, score in pairs]
