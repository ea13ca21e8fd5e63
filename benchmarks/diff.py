"""`diff` against a comparison by hand, on planted damage, on a clipped copy; and its cost.

python benchmarks/diff.py [exact] [culprits] [clipping] [cost]
"""

import copy
import logging
import sys
import warnings

import numpy as np
import onnxruntime
import torch
from common import (
    CACHE,
    MNIST,
    cifar,
    interleaved,
    peak_megabytes,
    print_table,
    ratio,
    tensors,
    trained,
    weights,
)
from onnxruntime import quantization

import neurogauge as ng

FOLDER = CACHE / "diff"


def data(name, part, count):
    return tensors(trained(name), cifar(part) if name == "resnet20" else MNIST[part], count)


def exported(name, x):
    FOLDER.mkdir(parents=True, exist_ok=True)
    options = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}, "dynamo": False}
    torch.onnx.export(trained(name).eval(), (x[:2],), file := FOLDER / f"{name}.onnx", **options)
    return file


def in_int8(name, x):
    class Reader(quantization.CalibrationDataReader):
        batches = ({"x": part.numpy()} for part in x.split(50))

        def get_next(self):
            return next(self.batches, None)

    quantization.quantize_static(exported(name, x), file := FOLDER / f"{name}-int8.onnx", Reader())
    return file


def exact():
    rows = []
    for name, count in (("lenet5", None), ("resnet20", 2000)):
        (x, y), net = data(name, "test", count), trained(name).eval()
        file = in_int8(name, data(name, "train", 200)[0])
        session = onnxruntime.InferenceSession(file)
        with torch.no_grad():
            ours = torch.cat([net(part).argmax(1) for part in x.split(100)]).numpy()
        theirs = np.concatenate(
            [session.run(None, {"x": p.numpy()})[0].argmax(1) for p in x.split(100)]
        )
        found = ng.diff(net, ng.load_network(str(file)), (x, y))
        is_exact = found.changed == np.flatnonzero(ours != theirs).tolist()
        rows.append(
            [
                name,
                "int8 ONNX",
                len(found.changed),
                is_exact,
                len(found.divergence),
                found.culprit,
                "",
            ]
        )
        for title, other in (
            ("itself", net),
            ("float ONNX", ng.load_network(str(FOLDER / f"{name}.onnx"))),
        ):
            same = ng.diff(net, other, (x[:500], y[:500]), max_broken=0)
            rows.append(
                [
                    name,
                    title,
                    len(same.changed),
                    "",
                    len(same.divergence),
                    same.culprit,
                    same.passed,
                ]
            )
    print_table(("Model", "Against", "Changed", "As by hand", "Layers", "Culprit", "Passes"), rows)


def culprits():
    net, test, hits = trained("resnet20"), data("resnet20", "test", 200), 0
    names = [name for name, module in net.named_modules() if isinstance(module, torch.nn.Conv2d)]
    for name in names:
        other = copy.deepcopy(net)
        weight = other.get_submodule(name).weight.data
        step = weight.abs().max() / 3  # Seven levels, which three bits hold.
        weight.div_(step).round_().mul_(step)
        culprit = ng.diff(net, other, test, samples=1).culprit
        hits += culprit == ("relu" if name == "conv1" else name.replace("conv", "relu"))
    print(f"The culprit is the rounded convolution's activation for {hits} of {len(names)}.\n")


def clipping():
    rows = []
    for name, count in (("lenet5", 200), ("resnet20", 100)):
        (x, y), dim = data(name, "test", 1000), 0.3
        other = ng.load_network(str(in_int8(name, dim * data(name, "train", 200)[0])))
        for strategy in ("auto", "random"):
            options = {"search": True, "search_inputs": count, "strategy": strategy}
            found = ng.diff(
                trained(name), other, (dim * x, y), out=FOLDER / f"{name}-{strategy}", **options
            ).to_dict()
            search, clipped = (
                found["search"],
                [one["layer"] for one in found["clipping"] if one["cases"]],
            )
            counts = (search[key] for key in ("seeds", "failing_seeds", "near_ties", "passes"))
            rows.append([name, len(found["changed"]), strategy, *counts, ", ".join(clipped[:3])])
    headings = (
        "Changed of 1,000",
        "Strategy",
        "Originals",
        "Sure",
        "Near ties",
        "Passes",
        "Clips in",
    )
    print_table(("Model", *headings), rows)


def cost():
    rows = []
    for name, count in (("lenet5", None), ("resnet20", 3000)):
        (x, y), net = data(name, "test", count), trained(name).eval()
        other = copy.deepcopy(net)
        for weight in other.parameters():
            weight.data = weight.data.bfloat16().float()

        @torch.no_grad()
        def plain(x=x, models=(net, other)):
            return [model(part).argmax(1) for model in models for part in x.split(256)]

        def ours(pair=(net, other), test=(x, y)):
            return ng.diff(*pair, test, heal=False)

        times = interleaved({"plain": plain, "diff": ours}, 3)
        rows.append([name, f"{len(x):,}", ratio(times["diff"], times["plain"])])
    print_table(("Model", "Inputs", "Time, as a share of both plain loops"), rows)
    options = (
        "--model",
        "zoo:lenet5",
        "--weights",
        weights("lenet5"),
        "--other-precision",
        "bf16",
        "--data",
        MNIST["train"],
        "-o",
        FOLDER / "memory",
    )
    peaks = (
        peak_megabytes("diff", *map(str, options), "--limit", str(n))
        for n in (6000, 30_000, 60_000)
    )
    print(
        "Peak memory for 6,000, 30,000 and 60,000 inputs, MB: {:.0f}, {:.0f}, {:.0f}".format(*peaks)
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    parts = {"exact": exact, "culprits": culprits, "clipping": clipping, "cost": cost}
    for part in sys.argv[1:] or parts:
        parts[part]()
