"""What rounding alone covers: a profile's own data at other batch sizes and memory layouts.

    python benchmarks/margin.py

Each figure is the worst SNAC or NBC over those runs, where 0 is right.
"""

from dataclasses import replace

import torch
from common import MNIST, cifar, print_table, tensors, trained

import neurogauge as ng


def worst(net, model, x, profile):
    found = []
    for layout, batch_size in ((torch.contiguous_format, 1), (torch.channels_last, 37)):
        net.to(memory_format=layout)
        found += ng.cover(
            model, x, profile=profile, criteria="nbc,snac", batch_size=batch_size
        ).values()
    return f"{max(found):.1%}"


def main():
    rows = []
    for name, data in (("lenet5", MNIST["test"]), ("resnet20", cifar("test"))):
        for dtype in (torch.float32, torch.float16, torch.bfloat16):
            net = trained(name).to(dtype)
            model, (x, _) = ng.Model(net, layers="deepgauge"), tensors(net, data, 200)
            profile = ng.profile(model, x)
            margins = (0, profile.margin / 10, profile.margin)
            figures = [worst(net, model, x, replace(profile, margin=m)) for m in margins]
            rows.append((name, profile.setup.precision, f"{profile.margin:g}", *figures))
    print_table(("Model", "Weights", "Margin", "No margin", "A tenth of it", "With it"), rows)


if __name__ == "__main__":
    main()
