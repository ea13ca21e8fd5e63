"""Make the small project that the docs' examples run in.

python examples/make_project.py FOLDER

It holds `model.py`, trained `weights.pt`, and Fashion-MNIST images as `images/train/CLASS/*.png`
and `images/test/CLASS/*.png`. `tags.csv` gives the test images the labels of `tagger.py`.
`cameras.csv` lists them again as three cameras took them, with two faults to find: camera C is
dark, and ten of the images are training images.
"""

import shutil
import sys
from pathlib import Path

import torch
from PIL import Image

import neurogauge as ng
from neurogauge.data.readers.idx import open_idx
from neurogauge.demo.running import CLASSES, DATA

NAMES = CLASSES.split(",")


def write_images(folder, part, count):
    chunk = next(open_idx(DATA / f"{part}-images-idx3-ubyte.gz").read(None, count))
    for number, (image, label) in enumerate(zip(chunk.items, chunk.labels, strict=True)):
        file = folder / "images" / part / NAMES[label] / f"{number:04}.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.numpy()).save(file)
    labels = [sorted(NAMES).index(NAMES[label]) for label in chunk.labels]
    return chunk.items[:, None] / 255, torch.tensor(labels)


def write_tags(folder):
    tags = {
        "clothing": {"coat", "dress", "pullover", "shirt", "t-shirt", "trouser"},
        "footwear": {"boot", "sandal", "sneaker"},
        "sleeves": {"coat", "pullover", "shirt"},
    }
    lines = [",".join(["path", *tags])]
    for file in sorted(folder.glob("images/test/*/*.png")):
        flags = (str(int(file.parent.name in classes)) for classes in tags.values())
        lines.append(",".join([file.relative_to(folder).as_posix(), *flags]))
    (folder / "tags.csv").write_text("\n".join(lines))


def write_cameras(folder):
    files = (
        sorted(folder.glob("images/test/*/*.png")) + sorted(folder.glob("images/train/*/*"))[::200]
    )
    (folder / "cameras").mkdir()
    lines = ["path,label,camera"]
    for number, file in enumerate(files):
        camera, path = "ABC"[number % 3], f"cameras/{number:03}.png"
        with Image.open(file) as image:
            image.point(lambda level, dark=camera == "C": level // 5 if dark else level).save(
                folder / path
            )
        lines.append(f"{path},{file.parent.name},{camera}")
    (folder / "cameras.csv").write_text("\n".join(lines))


def main(folder):
    folder = Path(folder)
    folder.mkdir(parents=True)
    for name in ("model.py", "above_mean.py", "tagger.py", "top_two.py"):
        shutil.copy(Path(__file__).with_name(name), folder)
    x, y = write_images(folder, "train", 2000)
    write_images(folder, "test", 300)
    write_tags(folder)
    write_cameras(folder)
    net = ng.load_network(f"{folder / 'model.py'}:build")
    optimiser = torch.optim.Adam(net.parameters(), 5e-3)
    for _ in range(8):
        for images, labels in zip(x.split(50), y.split(50), strict=True):
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(net(images), labels).backward()
            optimiser.step()
    torch.save(net.state_dict(), folder / "weights.pt")


if __name__ == "__main__":
    main(sys.argv[1])
