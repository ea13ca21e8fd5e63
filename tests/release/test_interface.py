"""The first release's interface, kept in `interface.json`, may grow but never shrink or change.

If a test here fails, mend the package. The snapshot is never made again.
"""

import json
import types
from contextlib import chdir
from dataclasses import make_dataclass

import interface
import pytest
import subjects

import neurogauge as ng

pytestmark = pytest.mark.filterwarnings("ignore::neurogauge.NeurogaugeWarning")

RELEASE = json.loads(interface.SNAPSHOT.read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def roots(tmp_path_factory, neurogauge):
    return interface.live_objects(tmp_path_factory.mktemp("objects"), neurogauge)


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("json")):
        return interface.json_of_runs()


def test_public_names_keep_their_signatures():
    assert [
        found
        for name, old in RELEASE["names"].items()
        for found in interface.name_breaks(name, old, ng)
    ] == []


def test_results_and_what_hooks_receive_keep_their_attributes(roots):
    assert [
        found
        for path, old in RELEASE["objects"].items()
        for found in interface.object_breaks(path, old, roots)
    ] == []


def test_commands_keep_their_flags():
    commands = interface.describe_commands(interface.program())
    assert [
        found
        for name, old in RELEASE["commands"].items()
        for found in interface.command_breaks(name, old, commands)
    ] == []


@pytest.mark.parametrize("run", RELEASE["json"])
def test_json_keeps_its_keys(run, outputs):
    assert interface.json_breaks(run, RELEASE["json"][run], outputs[run]) == []


@pytest.mark.parametrize(
    ("label", "predicted", "expected"),
    [
        (2, 7, "sha-0f/7"),
        ((0.5,), (0.0,), "sha-0f/1"),
        ((0.5,), (1.0,), "sha-0f/2"),
        ((0.0, 0.0), (0.4, -0.9), "sha-0f/3"),
        ((0.0, 0.0), (-0.4, 0.9), "sha-0f/4"),
    ],
)
def test_a_cases_id_keeps_its_numbering(label, predicted, expected):
    assert ng.Case("a.png", label, predicted, 3, "sha-0f", "eps=1/255", 1.0, True).id == expected


# The checks themselves, on doctored interfaces.


def package_with(**replaced):
    names = {name: getattr(ng, name) for name in ng.__all__} | replaced
    return types.SimpleNamespace(__all__=[n for n in names if names[n] is not None], **names)


@pytest.mark.parametrize(
    ("doctored", "expected"),
    [
        (lambda model, corpus, *, baseline=None, batch_size=None, progress=False: 0, None),
        (lambda model, corpus, *, more=1, baseline=None, batch_size=None, progress=False: 0, None),
        (lambda model, corpus, *, batch_size=None, progress=False: 0, "lost the parameter"),
        (lambda corpus, model, *, baseline=None, batch_size=None, progress=False: 0, "has moved"),
        (lambda model, *, corpus, baseline=None, batch_size=None, progress=False: 0, "KEYWORD"),
        (lambda model, corpus, *, baseline=None, batch_size=None, progress=True: 0, "was False"),
        (lambda model, corpus, *, more, baseline=None, batch_size=None, progress=False: 0, "new"),
        (None, "replay is gone"),
    ],
)
def test_a_changed_signature_is_found_and_an_added_option_is_not(doctored, expected):
    found = interface.name_breaks(
        "replay", RELEASE["names"]["replay"], package_with(replay=doctored)
    )
    assert found == [] if expected is None else expected in found[0]


def test_a_changed_class_is_found():
    class Strategy(ng.Strategy):
        spaces = ("natural",)

        def prepare(self, observed):
            pass

    Strategy.__abstractmethods__ = frozenset({"search", "finish"})
    package = package_with(Strategy=Strategy, InputError=KeyError)
    assert interface.name_breaks("Strategy", RELEASE["names"]["Strategy"], package) == [
        "Strategy has the new abstract method finish",
        "Strategy.prepare has lost the parameter run",
        "Strategy.prepare has the new required parameter observed",
        "Strategy.spaces was ('natural', 'linf'), and is ('natural',)",
    ]
    assert interface.name_breaks("InputError", RELEASE["names"]["InputError"], package) == [
        "InputError is no longer a ValueError"
    ]


def test_a_lost_field_is_found_and_a_renamed_class_is_not(roots):
    old = RELEASE["objects"]["bank"]
    members = {name: getattr(roots["bank"], name) for name in old}
    renamed = make_dataclass("Other", [*members, "added"])(**members, added=1)
    assert interface.object_breaks("bank", old, {"bank": renamed}) == []
    del renamed.logits
    assert interface.object_breaks("bank", old, {"bank": renamed}) == ["bank.logits is gone"]
    (found,) = interface.object_breaks("arena.run", RELEASE["objects"]["arena.run"], {"arena": 0})
    assert "arena.run cannot be reached" in found


def test_a_changed_flag_is_found():
    program = interface.program()
    options = {flag: p for p in program.commands["cover"].params for flag in p.opts}
    options["--out"].opts = ["--out", "--into"]
    options["--seed"].default = 1
    options["--test"].multiple = False
    commands = interface.describe_commands(program)
    assert sorted(interface.command_breaks("cover", RELEASE["commands"]["cover"], commands)) == [
        "cover --seed: default was 0, and is 1",
        "cover --test: repeatable was True, and is False",
        "cover has lost -o",
    ]


def test_a_lost_or_retyped_json_key_is_found():
    result = ng.replay(subjects.classifier(), subjects.STORED / "baseline-corpus").to_dict()
    result |= {"cases": str(result["cases"]), "added": 1}
    for row in result["results"]:
        del row["failing"]
    assert interface.json_breaks(
        "replay", RELEASE["json"]["replay"], interface.json_keys(result)
    ) == [
        "In the JSON of replay, cases was number, and is text",
        "The JSON of replay has lost results[].failing",
    ]
