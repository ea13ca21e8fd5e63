"""The time of `cover` and `maps`, over loops on the same tensors in the same run.

python benchmarks/speed.py [--models lenet5] [--device cuda --kernels fused --precision bf16]

Each call is timed whole: finding the layers, checking the fingerprint, and scoring. Each figure
is the median of interleaved rounds, with their range. Set-up is the share of `cover`'s time that
a call on two inputs takes.
"""

import argparse
import copy
import statistics

import torch
from common import MNIST, cifar, interleaved, print_table, ratio, tensors, trained
from dnn_tip import neuron_coverage as tip

import neurogauge as ng

# Inputs, and the batch size.
SIZES = {"lenet5": (30_000, 256), "resnet20": (4096, 128), "resnet50": (256, 16), "vgg19": (96, 16)}


def subject(name, inputs):
    if name in ("lenet5", "resnet20"):
        net = trained(name)
        return net, tensors(net, MNIST["train"] if name == "lenet5" else cifar("train"), inputs)[0]
    import torchvision

    return torchvision.models.get_model(name).eval(), torch.rand(inputs, 3, 224, 224)


def loop(net, x, size, device, order=torch.contiguous_format):
    def run():
        with torch.inference_mode():
            outputs = [net(batch.to(device, memory_format=order)) for batch in x.split(size)]
        outputs[-1].cpu()

    return run


def with_dnn_tip(model, profile, x, size):
    """It has four of the five criteria. It is handed the neuron values from a single pass."""
    parts = list(profile.layout.slices.values())
    low, high, std = ([a[part] for part in parts] for a in (profile.low, profile.high, profile.std))
    criteria = (
        tip.KMNC(low, high, 1000),
        tip.NBC(low, high, std, 0),
        tip.SNAC(high, std, 0),
        tip.TKNC(1),
    )

    def run():
        for batch in ng.activations(model, x, batch_size=size):
            for criterion in criteria:
                criterion([batch.values[:, part].cpu().numpy() for part in parts])[1].any(0)

    return run


def measure(name, options):
    (inputs, size), device = SIZES[name], options.device
    inputs, size = (inputs, size) if device == "cpu" else (8 * inputs, 8 * size)
    net, x = subject(name, inputs)
    settings = {"kernels": options.kernels, "precision": options.precision}
    model = ng.Model(net.to(device), **settings)
    profile, last = ng.profile(model, x[: 2 * size]), torch.channels_last
    jobs = {
        "plain": loop(net, x, size, device),
        "layout": loop(copy.deepcopy(net).to(memory_format=last), x, size, device, last),
        "cover": lambda: ng.cover(model, x, profile=profile, batch_size=size),
        "start": lambda: ng.cover(model, x[:2], profile=profile),
        "maps": lambda: ng.rank_maps(model, x, batch_size=size // 2),
    }
    if name == "resnet20":
        elements = ng.Model(net, neuron="element", **settings)
        ranges = ng.profile(elements, x[:1024])
        jobs["elements"] = lambda: ng.cover(
            elements, x, profile=ranges, criteria="kmnc@1000,nbc,snac", batch_size=size
        )
    quick = name in ("lenet5", "resnet20") or device != "cpu"
    loop(net, x[:size], size, device)()
    times = interleaved(jobs, options.repeats if quick else 3, warm=quick)
    few = x[: max(size, inputs // 16)]
    peer = {"plain": loop(net, few, size, device), "tip": with_dnn_tip(model, profile, few, size)}
    peer = interleaved(peer, 3, warm=quick)
    return (
        f"{name}, {len(x):,} by {size}",
        f"{len(x) / statistics.median(times['plain']):,.0f}",
        ratio(times["cover"], times["plain"]),
        ratio(times["cover"], times["layout"]),
        f"{statistics.median(times['start']) / statistics.median(times['cover']):.0%}",
        *(
            ratio(times[job], times["plain"]) if job in times else ""
            for job in ("maps", "elements")
        ),
        ratio(peer["tip"], peer["plain"]),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=list(SIZES))
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--kernels", default="auto")
    parser.add_argument("--precision")
    options = parser.parse_args()
    torch.backends.cudnn.conv.fp32_precision = "ieee"  # The plain loop is float32 too.
    headings = ("Plain, inputs/s", "`cover` ÷ plain", "÷ same layout", "Set-up", "`maps` ÷ plain")
    rows = (measure(name, options) for name in options.models)
    print_table(("Model, inputs", *headings, "Elements ÷ plain", "`dnn-tip` ÷ plain"), rows)


if __name__ == "__main__":
    main()
