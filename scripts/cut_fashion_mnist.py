"""Cut the demo's slice of Fashion-MNIST from Debian's `dataset-fashion-mnist`.

python scripts/cut_fashion_mnist.py [FOLDER]
"""

import gzip
import struct
import sys
from pathlib import Path

import numpy as np

from neurogauge.data.readers.idx import open_idx
from neurogauge.data.sampling import stratified_sample
from neurogauge.demo.running import DATA

PARTS = {"train": ("train", 5000), "test": ("t10k", 1000)}


def write_idx(path, array):
    header = struct.pack(f">HBB{array.ndim}I", 0, 0x08, array.ndim, *array.shape)
    path.write_bytes(gzip.compress(header + array.astype(np.uint8).tobytes(), mtime=0))


def main(folder="/usr/share/datasets/fashion-mnist"):
    for part, (original, count) in PARTS.items():
        source = open_idx(Path(folder) / f"{original}-images-idx3-ubyte.gz")
        (chunk,) = source.read(stratified_sample(source.labels, count, seed=0), count)
        write_idx(DATA / f"{part}-images-idx3-ubyte.gz", chunk.items.numpy())
        write_idx(DATA / f"{part}-labels-idx1-ubyte.gz", chunk.labels)


if __name__ == "__main__":
    main(*sys.argv[1:])
