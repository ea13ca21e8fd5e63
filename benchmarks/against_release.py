"""`cover` and `fuzz` beside an earlier release, in interleaved rounds of one run.

python benchmarks/against_release.py [--release 1eae49b] [--jobs cover:lenet5 fuzz:resnet20]

Each version lives in a process of its own, and only one works at a time. `fuzz` also runs as it
does on a processor without bfloat16 instructions. `profile` covers a release's profile's own data.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import warnings
from functools import cache
from pathlib import Path

import torch
from common import DATA, MNIST, ROOT, cifar, print_table, ratio, timed, trained

import neurogauge as ng

JOBS = (
    *("cover:lenet5", "cover:vit", "profile:resnet20", "profile:resnet18"),
    *("fuzz:resnet20", "fuzz:resnet18", "shrink:resnet20", "linf:resnet20"),
)
HUBS = {"resnet18": "timm:resnet18.a1_in1k", "vit": "hf:google/vit-base-patch16-224"}
INPUTS = {"lenet5": 30_000, "resnet20": 250, "resnet18": 27, "vit": 16}


@cache
def subject(name):
    if name in HUBS:
        return ng.Model(ng.load_network(HUBS[name])), DATA / "imagenet-sample/test.csv"
    return ng.Model(trained(name)), MNIST["train"] if name == "lenet5" else cifar("test")


def work(job, name, seed, folder):
    """The seconds that it took, and what it found."""
    (model, data), limit = subject(name), INPUTS[name]
    if job in ("cover", "profile"):
        limit *= 4 if job == "profile" else 1
        file = f"{folder}/{name}-{limit}.safetensors"
        if not Path(file).exists():  # The release comes first, and so makes it.
            ng.profile(model, data, limit=limit).save(file)
        found, seconds = timed(lambda: ng.cover(model, data, profile=file, limit=limit))
        return seconds, max(v for c, v in found.items() if c.startswith(("nbc", "snac")))
    options = {"space": "linf", "eps": 1 / 255} if job == "linf" else {}
    limit //= 2 if job == "linf" else 1
    options |= {"shrink": job == "shrink", "limit": limit, "seed": seed}
    found, seconds = timed(lambda: ng.fuzz(model, data, **options))
    return seconds / found.seeds, found.failures


def serve(version, folder):
    warnings.simplefilter("ignore")
    if version == "float32":
        from neurogauge.models.execution import devices

        devices.has_bfloat16 = lambda device: False
    for line in sys.stdin:
        print(json.dumps(work(*json.loads(line), folder)), flush=True)


def start(version, source, folder):
    command = [sys.executable, __file__, "--serve", version, folder]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    process = subprocess.Popen(command, env=os.environ | {"PYTHONPATH": source}, **pipes)

    def ask(*job):
        print(json.dumps(job), file=process.stdin, flush=True)
        return json.loads(process.stdout.readline())

    return ask


def has_bfloat16():
    # Not at the top, since the first release runs this file too, and lacks this module.
    from neurogauge.models.execution import devices

    return devices.has_bfloat16(torch.device("cpu"))


def rows(job, name, versions, repeats):
    measures = job in ("cover", "profile")
    if measures or not has_bfloat16():
        versions = {v: ask for v, ask in versions.items() if v != "float32"}
    for ask in versions.values():  # Loads the model and the data.
        ask("cover", name, 0)
    rounds = [{v: ask(job, name, seed) for v, ask in versions.items()} for seed in range(repeats)]
    seconds, found = ({v: [one[v][n] for one in rounds] for v in versions} for n in (0, 1))
    for version in list(versions)[1:]:
        counts = f"{sum(found[version]):,} / {sum(found['release']):,} failures"
        outcome = f"NBC and SNAC at most {statistics.fmean(found[version]):.2%}"
        speed = ratio(seconds["release"], seconds[version])
        yield job, name, version, speed, outcome if measures else counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release", default="1eae49b")
    parser.add_argument("--jobs", nargs="+", default=JOBS)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--serve", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        return serve(*options.serve)
    with tempfile.TemporaryDirectory() as folder:
        old = subprocess.check_output(["git", "-C", ROOT, "archive", options.release, "src"])
        subprocess.run(["tar", "-x", "-C", folder], input=old, check=True)
        sources = {"release": f"{folder}/src", "float32": f"{ROOT}/src", "now": f"{ROOT}/src"}
        versions = {name: start(name, source, folder) for name, source in sources.items()}
        print("bfloat16 instructions:", has_bfloat16())
        jobs = (job.split(":") for job in options.jobs)
        table = (row for job in jobs for row in rows(*job, versions, options.repeats))
        return print_table(("Job", "Model", "Version", "Speed ÷ the release's", "Found"), table)


if __name__ == "__main__":
    main()
