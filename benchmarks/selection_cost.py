"""How selection scales with the pool, and greedy selection beside dnn-tip's.

pip install ".[benchmarks]" && python benchmarks/selection_cost.py
"""

import itertools
import tempfile
from pathlib import Path

import numpy as np
import torch
from common import MNIST, peak_megabytes, print_table, tensors, timed, trained, weights
from dnn_tip.prioritizers import cam

import neurogauge as ng
from neurogauge.coverage.criterion import Training
from neurogauge.coverage.registry import parse_criterion
from neurogauge.selection.set_cover import greedy_order


def scaling(net, x):
    """Each pool is a file, and each run a process that picks 500 inputs."""
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        pools = [Path(scratch, f"{size}.npy") for size in (10_000, 100_000)]
        parts = [(255 * ng.mutate(x, seed=seed)).round().byte().numpy() for seed in range(10)]
        np.save(pools[0], parts[0])
        np.save(pools[1], np.concatenate(parts))
        model = ("--model", "zoo:lenet5", "--weights", weights("lenet5"), "--train", MNIST["train"])
        for method in ("auto", "gini", "kmnc"):
            command = ("select", *model, "--budget", "500", "--method", method, "--pool")
            (few, short), (many, long) = (
                timed(lambda c=command, p=p: peak_megabytes(*c, p)) for p in pools
            )
            rows.append((f"`{method}`", f"{long / short:.1f}", f"{few:.0f} MiB", f"{many:.0f} MiB"))
    print_table(("Method", "Time, 100,000 ÷ 10,000", "Peak at 10,000", "Peak at 100,000"), rows)


def greedy(net, x, names):
    """Both pick from the same hits until nothing adds coverage, or up to a 5% budget."""
    profile, rows = ng.profile(net, MNIST["train"]), []
    (batch,) = ng.activations(net, ng.mutate(x), batch_size=len(x))
    for name in names:
        criterion, cpu = parse_criterion(name), torch.device("cpu")
        criterion.start(ng.Context(batch.layout, cpu, Training.of(profile, criterion, cpu)))
        hits = criterion.hits(batch).numpy()
        flags = hits if hits.dtype == bool else hits[:, :, None] == np.arange(criterion.k)
        flags = flags.reshape(len(x), -1)
        gains = [gain for _, gain in itertools.islice(greedy_order(hits), len(x) // 20)]
        count = int((np.cumsum(gains) <= flags.any(0).sum()).sum())
        ours, our_time = timed(lambda h=hits, n=count: list(itertools.islice(greedy_order(h), n)))
        picks, their_time = timed(
            lambda f=flags, n=count: list(itertools.islice(cam(f.sum(1), f), n))
        )
        same = [row for row, _ in ours] == picks
        rows.append((f"`{name}`", count, "yes" if same else "no", f"{their_time / our_time:.0f}"))
    print_table(("Criterion", "Picks", "The same picks", "Times faster"), rows)


def main():
    net = trained("lenet5")
    x, _ = tensors(net, MNIST["test"])
    greedy(net, x, ("nbc@0", "tknc@1"))
    greedy(net, x[:2000], ("kmnc@1000",))  # dnn-tip needs 258 kB for each input.
    scaling(net, x)


if __name__ == "__main__":
    main()
