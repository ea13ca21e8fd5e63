"""Check a corpus from its files alone, with nothing of neurogauge's."""

import csv
import math
import re

import numpy as np
import torch
from PIL import Image

# The far end of each range at severity 1, as a distance from no change.
REACH = {"scale": 0.2, "shear": 30, "rotate": 25, "shift.x": 15, "shift.y": 15}
REACH |= {"contrast": 0.5, "brightness": 0.5, "blur": 1}
UNCHANGED = dict.fromkeys(REACH, 0) | {"scale": 1, "contrast": 1, "brightness": 1}


def rows_of(folder):
    with (folder / "cases.csv").open(newline="") as stream:
        return list(csv.DictReader(stream))


def amounts_of(row):
    return UNCHANGED | {k: float(v) for k, v in re.findall(r"([a-z.]+)=(-?[\d.]+)", row["change"])}


def redraw(seed, amounts):
    """A (C, H, W) image in [0, 1] under all seven mutations, in grey levels."""
    _, height, width = seed.shape
    y, x = np.mgrid[:height, :width] - np.array([height - 1, width - 1])[:, None, None] / 2
    x, y = x - amounts["shift.x"] * width / 100, y - amounts["shift.y"] * height / 100
    cos, sin = (f(math.radians(amounts["rotate"])) for f in (math.cos, math.sin))
    x, y = cos * x - sin * y, sin * x + cos * y
    x = x + math.tan(math.radians(amounts["shear"])) * y
    x, y = x / amounts["scale"] + (width - 1) / 2, y / amounts["scale"] + (height - 1) / 2
    x, y = x.clip(0, width - 1), y.clip(0, height - 1)  # The edge goes on.
    across = np.maximum(0, 1 - abs(x[..., None] - np.arange(width)))
    down = np.maximum(0, 1 - abs(y[..., None] - np.arange(height)))
    image = np.einsum("cij,yxi,yxj->cyx", seed, down, across, optimize=True)
    image = (image.mean() + amounts["contrast"] * (image - image.mean())).clip(0, 1)
    image = (image * amounts["brightness"]).clip(0, 1)
    soft = np.pad(image, ((0, 0), (1, 1), (1, 1)), "edge")
    soft = (soft[:, :-2] + 2 * soft[:, 1:-1] + soft[:, 2:]) / 4
    soft = (soft[:, :, :-2] + 2 * soft[:, :, 1:-1] + soft[:, :, 2:]) / 4
    return 255 * (image + amounts["blur"] * (soft - image))


def check(folder, net, x, y, severity=None, levels=None):
    """Every case is wrong as recorded, within its space, and distinct. Returns the rows."""
    rows = rows_of(folder)
    assert len({(row["seed"], row["predicted"]) for row in rows}) == len(rows) > 0
    for row in rows:
        saved = np.atleast_3d(np.array(Image.open(folder / row["path"]))).transpose(2, 0, 1)
        seed = x[int(row["seed"])]
        with torch.no_grad():
            answers = [
                int(net(image[None]).argmax()) for image in (seed, torch.tensor(saved) / 255)
            ]
        assert answers == [int(row["label"]), int(row["predicted"])]
        assert answers[0] == y[int(row["seed"])] != answers[1]
        if levels:
            stated = int(re.fullmatch(r"eps=(\d+)/255", row["change"])[1])
            assert abs(saved - (255 * seed.numpy()).round()).max() == stated <= levels
        else:
            amounts = amounts_of(row)
            assert all(abs(amounts[k] - UNCHANGED[k]) <= severity * REACH[k] + 1e-6 for k in REACH)
            assert abs(saved - redraw(seed.numpy(), amounts)).max() < 0.51
    return rows
