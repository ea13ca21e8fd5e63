"""The whole job on real images, with nothing to download."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save
from torch import Tensor, nn
from torch.nn import functional as F

from neurogauge.coverage.covering import cover
from neurogauge.coverage.profiling import profile
from neurogauge.data.idx import open_idx
from neurogauge.maps.ranking import rank_maps
from neurogauge.models.loading import load_network
from neurogauge.models.model import Model
from neurogauge.perturb.mutating import mutate
from neurogauge.results.coverage import Coverage
from neurogauge.results.maps import MapRanking
from neurogauge.results.setup import SCHEMA
from neurogauge.runtime.files import atomic, check_target
from neurogauge.runtime.progress import progress_bar

DATA = Path(__file__).parent / "fashion_mnist"
ARCHITECTURE = "zoo:lenet5"
_EPOCHS, _BATCH_SIZE = 12, 64
_MARK = "neurogauge demo"  # In the weights file, so that only the demo's own is overwritten.


@dataclass(frozen=True)
class Demo:
    coverage: Coverage
    ranking: MapRanking

    def to_dict(self) -> dict[str, Any]:
        return {"schema": SCHEMA, "cover": self.coverage.to_dict(), "maps": self.ranking.to_dict()}


def run_demo(folder: Path | None = None, seed: int = 0, progress: bool = False) -> Demo:
    """Train a LeNet on the bundled images and test it. `folder` keeps what is made."""
    if folder is not None:
        check_target(folder / "weights.safetensors", "the demo's weights", _is_from_demo)
    train, (x, y) = _images("train"), _images("test")
    net = load_network(ARCHITECTURE, seed=seed)
    _train(net, *train, seed, progress)
    model = Model(net, name=f"{ARCHITECTURE}, trained just now")

    source = open_idx(DATA / "train-images-idx3-ubyte.gz")
    source.name = "Fashion-MNIST"
    learned = profile(model, source, progress=progress)
    suites = {"clean": (x, y), "mutated": (mutate(x, seed=seed), y)}
    coverage = cover(model, suites, profile=learned, progress=progress)
    source = open_idx(DATA / "test-images-idx3-ubyte.gz")
    source.name = "clean"
    ranking = rank_maps(model, source, seed=seed, progress=progress)
    if folder is not None:
        with atomic(folder / "weights.safetensors") as draft:
            draft.write_bytes(save(net.state_dict(), {"source": _MARK}))
        learned.save(folder / "profile.safetensors")
        coverage.save(folder / "coverage.safetensors")
    return Demo(coverage, ranking)


def _is_from_demo(file: Path) -> bool:
    with file.open("rb") as stream:
        return _MARK.encode() in stream.read(4096)


def _images(part: str) -> tuple[Tensor, Tensor]:
    source = open_idx(DATA / f"{part}-images-idx3-ubyte.gz")
    (chunk,) = source.read(None, source.size or 1)
    assert isinstance(chunk.items, Tensor)
    return chunk.items[:, None] / 255, torch.as_tensor(chunk.labels)


def _train(net: nn.Module, x: Tensor, y: Tensor, seed: int, progress: bool) -> None:
    generator = torch.Generator().manual_seed(seed % 2**63)
    batches = [
        rows
        for _ in range(_EPOCHS)
        for rows in torch.randperm(len(x), generator=generator).split(_BATCH_SIZE)
    ]
    optimiser = torch.optim.AdamW(net.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, total_steps=len(batches))
    with progress_bar("Training LeNet-5", len(batches), progress) as advance:
        for rows in batches:
            optimiser.zero_grad()
            F.cross_entropy(net(x[rows]), y[rows]).backward()
            optimiser.step()
            schedule.step()
            advance(1)
