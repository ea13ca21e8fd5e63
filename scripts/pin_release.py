"""Make what tests/release holds the package to, with the code of the first release.

    git worktree add ../release 1eae49b
    PYTHONPATH=../release/src python scripts/pin_release.py ../release

Only what is missing is made. What is stored is evidence of that release, so never remake it.
"""

import json
import os
import re
import runpy
import sys
import tempfile
import warnings
from contextlib import chdir, contextmanager, suppress
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from safetensors.torch import save_file

import neurogauge as ng

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests/release"))

import interface
import subjects

EXAMPLE = re.compile(r"^```(?:sh|python|pycon|toml)\n.*?^```\n", re.MULTILINE | re.DOTALL)
WORDS = "a the film book was is very not good great fine bad dull poor naive test 42 , !"


def make_images():
    """8×8 images whose class is their bright quadrant."""
    generator = np.random.default_rng(0)
    counts = {"train": 260, "val": 40, "test": 48, "pool": 40, "cases": 8, "angles": 6}
    for part, count in counts.items():
        y = np.arange(count) % 4
        lit = np.eye(4)[y].reshape(-1, 1, 2, 2).repeat(4, 2).repeat(4, 3)
        x = (255 * (0.25 * lit + 0.5 * generator.random(lit.shape))).round().astype(np.uint8)
        if part == "test":
            y[-4:] = y[-4:][::-1]  # So that there are faults to select and to report.
        if part == "angles":
            y = (0.5 * y[:, None] - 0.75).astype(np.float32)
        np.savez_compressed(part, x=x, y=y)


def make_weights():
    """The first map copies the image, and the head reads its quadrants. The rest is noise."""
    heads = {
        "classifier": 12 * torch.eye(4),
        "regressor": torch.tensor([[-0.75, -0.25, 0.25, 0.75]]) / 0.25,
    }
    for name, head in heads.items():
        torch.manual_seed(0)
        net = subjects.architecture(len(head)).requires_grad_(False)
        net[0].weight[0] *= 0.03
        net[0].weight[0, 0, 1, 1] += 1
        net[0].bias.fill_(0.1)
        net[4].weight *= 0.1
        net[4].weight[:, :4] += head
        net[4].bias.zero_()
        save_file(net.state_dict(), f"{name}.safetensors")


def make_text_model():
    import transformers

    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS.split()]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    transformers.DistilBertTokenizer(vocab=vocabulary).save_pretrained("text-model")
    sizes = {"dim": 8, "hidden_dim": 12, "n_layers": 1, "n_heads": 2, "max_position_embeddings": 16}
    config = transformers.DistilBertConfig(vocab_size=len(tokens), initializer_range=0.5, **sizes)
    torch.manual_seed(0)
    transformers.DistilBertForSequenceClassification(config).save_pretrained("text-model")
    for part, things in (("train", ("the film", "a book")), ("test", ("the book", "a test"))):
        rows = [
            f"{thing} {verb} {word}\n"
            for thing in things
            for verb in ("was", "is very", "is not")
            for word in ("good", "great", "bad", "dull")
        ]
        Path(f"texts-{part}.csv").write_text("text\n" + "".join(rows))


def make_text_profile():
    ng.profile(ng.load_network("hf:text-model"), "texts-train.csv").save("text-profile.safetensors")


def make_surprise_profile():
    profile = ng.profile(subjects.classifier(), subjects.images("train"), surprise=True)
    profile.save("surprise-profile.safetensors")


def make_regression_corpus():
    search = subjects.STEERING_SEARCH
    ng.fuzz(subjects.steering(), subjects.images("angles"), out="regression-corpus", **search)


def make_baseline():
    """Of a corpus in which some cases fail and some do not."""
    x, y = subjects.images("test")
    ng.fuzz(subjects.classifier(), (x[:4], y[:4]), out="baseline-corpus", severity=1.5, passes=16)
    replay = ng.replay(subjects.favouring(0), "baseline-corpus")
    Path("baseline.json").write_text(json.dumps(replay.to_dict(), indent=2) + "\n")


def make_unfinished_corpus():
    """Of its two cohorts, one is done."""
    from neurogauge.fuzzing.cohorts import Search

    with interrupted(Search, "of_cohort", after=1):
        data, search = subjects.images("train"), subjects.UNFINISHED_SEARCH
        ng.fuzz(subjects.classifier(), data, out="unfinished-corpus", **search)


@contextmanager
def interrupted(owner, method, after):
    """Save a checkpoint at every chance, and press Ctrl-C once `method` has run so many times."""
    usual, calls = getattr(owner, method), iter(range(after))

    def counted(*arguments):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return usual(*arguments)

    with (
        mock.patch.object(owner, method, counted),
        mock.patch("neurogauge.results.checkpoint.INTERVAL", 0),
        suppress(KeyboardInterrupt),
    ):
        yield


def make_checkpoints():
    from neurogauge.results.checkpoint import Checkpoints

    net, (train, val, test) = subjects.classifier(), map(subjects.images, ("train", "val", "test"))
    with interrupted(Checkpoints, "save", after=3):
        ng.profile(net, train, batch_size=8, checkpoint="profile.checkpoint")
    with interrupted(Checkpoints, "save", after=3):
        options = {"profile": "surprise-profile.safetensors", "criteria": subjects.CRITERIA}
        ng.cover(net, test, batch_size=8, checkpoint="cover.checkpoint", **options)
    with interrupted(Checkpoints, "save", after=5):
        ng.repair(net, train, val=val, test=test, out="repaired.safetensors", **subjects.REPAIR)


def make_snapshot():
    from neurogauge.pytest_plugin import Assertions

    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        roots = interface.live_objects(Path("objects"), Assertions())
        snapshot = {
            "names": {name: interface.describe_name(getattr(ng, name), ng) for name in ng.__all__},
            "objects": describe_objects(roots),
            "commands": interface.describe_commands(interface.program()),
            "json": interface.json_of_runs(),
        }
    interface.SNAPSHOT.write_text(a_fact_on_each_line(snapshot) + "\n")


def describe_objects(roots):
    """The roots, each way to a run or a runner, and one path to each kind of plain data."""
    handed = [
        *("run.runner", "arena.run", "workshop.run", "workshop.mutate", "candidates.runner"),
        *("reference.runner", "reference.train", "context.training"),
    ]
    waiting, kinds, found = [*roots, *handed], set(), {}
    for path in waiting:
        thing = interface.reach(roots, path)
        kinds.add(type(thing))
        found[path] = interface.describe_object(thing)
        for name in found[path]:
            member, step = None, f"{path}.{name}"
            with suppress(AttributeError, ng.InputError):
                member = getattr(thing, name)
            while type(member) in (list, tuple, dict) and member:
                member, step = interface.reach({"it": member}, "it[]"), f"{step}[]"
            module = type(member).__module__
            plain = module.startswith(("neurogauge.results", "neurogauge.pipeline"))
            if plain and type(member) not in kinds:
                kinds.add(type(member))
                waiting.append(step)
    return found


def a_fact_on_each_line(value, depth=0):
    if depth == 3 or not value:
        return json.dumps(value, ensure_ascii=False)
    rows = (
        f"{' ' * (depth + 1)}{json.dumps(key)}: {a_fact_on_each_line(member, depth + 1)}"
        for key, member in value.items()
    )
    return "{\n" + ",\n".join(rows) + f"\n{' ' * depth}}}"


def freeze_examples(release):
    """The docs' code blocks, and their project with a part of its images."""
    folder = subjects.HERE / "examples"
    folder.mkdir(exist_ok=True)
    for page in (release / "README.md", *release.glob("docs/*.md")):
        if blocks := EXAMPLE.findall(page.read_text()):
            (folder / page.name).write_text("\n".join(blocks))

    from PIL import Image

    project = subjects.HERE / "project"
    project.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary:
        made = Path(temporary) / "project"
        runpy.run_path(release / "examples/make_project.py")["main"](made)
        for name in ("model.py", "above_mean.py", "weights.pt"):
            (project / name).write_bytes((made / name).read_bytes())
        files = sorted(made.glob("images/*/*/*.png"))
        files = [file for file in files if int(file.stem) < 300]
        np.savez_compressed(
            project / "images.npz",
            paths=[file.relative_to(made).as_posix() for file in files],
            pixels=[np.array(Image.open(file)) for file in files],
        )
    (licence,) = release.glob("src/**/fashion_mnist/LICENSE")
    (project / "images.LICENSE").write_bytes(licence.read_bytes())


def main(release):
    if not Path(ng.__file__).resolve().is_relative_to(release):
        sys.exit(f"neurogauge comes from {ng.__file__}. Set PYTHONPATH={release / 'src'}.")
    warnings.simplefilter("ignore", ng.NeurogaugeWarning)
    subjects.STORED.mkdir(exist_ok=True)
    os.chdir(subjects.STORED)  # So that no stored file holds an absolute path.
    for made, make in {
        "train.npz": make_images,
        "classifier.safetensors": make_weights,
        "surprise-profile.safetensors": make_surprise_profile,
        "regression-corpus": make_regression_corpus,
        "baseline.json": make_baseline,
        "unfinished-corpus": make_unfinished_corpus,
        "profile.checkpoint": make_checkpoints,
        interface.SNAPSHOT: make_snapshot,
        "text-model": make_text_model,
        "text-profile.safetensors": make_text_profile,
        subjects.HERE / "project/images.npz": lambda: freeze_examples(release),
    }.items():
        if not Path(made).exists():
            make()
            print("Made", made)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
