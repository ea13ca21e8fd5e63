"""Describe the public interface as plain data, and find what it has lost since a snapshot.

Objects are reached as a user reaches them, through results and hooks, and are known by their
attributes alone. Neither annotations nor the names of inner classes and modules are compared.
"""

import inspect
import json
import re
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path
from unittest import mock

import subjects
import torch
import typer.main

import neurogauge as ng

SNAPSHOT = subjects.HERE / "interface.json"
REQUIRED = "<required>"
PROTOCOLS = (
    *("__call__", "__contains__", "__enter__", "__exit__", "__fspath__", "__getitem__"),
    *("__iter__", "__len__", "_repr_html_"),
)
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
VARIADIC = ("VAR_POSITIONAL", "VAR_KEYWORD")
STANDARD_BASES = {
    base.__name__: base for base in (Exception, ValueError, Warning, UserWarning, Mapping)
}


# Signatures


def is_plain(value):
    if isinstance(value, tuple | list):
        return all(map(is_plain, value))
    return value is None or isinstance(value, int | float | str)


def parameters(function):
    """For each, its name, its kind and its default."""

    def default(value):
        if value is inspect.Parameter.empty:
            return REQUIRED
        return repr(value) if is_plain(value) else "<object>"

    return [
        [p.name, p.kind.name, default(p.default)]
        for p in inspect.signature(function).parameters.values()
        if not p.name.startswith("_")
    ]


def signature_breaks(name, old, function):
    if not callable(function):
        return [f"{name} can no longer be called"]
    new = {row[0]: (place, *row[1:]) for place, row in enumerate(parameters(function))}
    found = []
    for place, (parameter, kind, default) in enumerate(old):
        if parameter not in new:
            found.append(f"{name} has lost the parameter {parameter}")
            continue
        new_place, new_kind, new_default = new.pop(parameter)
        if new_kind != kind:
            found.append(f"{name}: {parameter} was {kind}, and is {new_kind}")
        elif kind in POSITIONAL and new_place != place:
            found.append(f"{name}: {parameter} has moved from place {place} to {new_place}")
        if default not in (REQUIRED, new_default):
            found.append(f"{name}: the default of {parameter} was {default}, and is {new_default}")
    for parameter, (_, kind, default) in new.items():
        if default == REQUIRED and kind not in VARIADIC:
            found.append(f"{name} has the new required parameter {parameter}")
    return found


# The names in `neurogauge.__all__`


def is_method(owner, name):
    member = getattr(owner, name, None)
    return callable(member) and inspect.isroutine(member)  # A cached property is only the latter.


def member_names(thing):
    names = [name for name in dir(thing) if not name.startswith("_") or name in PROTOCOLS]
    # What a named tuple or an exception gets from Python is not ours to keep.
    owner = thing if isinstance(thing, type) else type(thing)
    builtin = next(base for base in owner.__mro__ if base.__module__ == "builtins")
    return [name for name in names if not hasattr(builtin, name)]


def describe_name(thing, package):
    if not isinstance(thing, type):
        return {"call": parameters(thing)}
    known = {name: getattr(package, name) for name in package.__all__} | STANDARD_BASES
    bases = [name for name, base in known.items() if base in thing.__mro__[1:]]
    described = {"bases": bases, "abstract": sorted(getattr(thing, "__abstractmethods__", ()))}
    if inspect.isfunction(thing.__init__):
        described["call"] = parameters(thing)
    for name in member_names(thing):
        if is_method(thing, name):
            described[f".{name}"] = parameters(getattr(thing, name))
        else:
            value = getattr(thing, name)
            described[f".{name}"] = repr(value) if is_plain(value) else None
    return described


def name_breaks(name, old, package):
    if name not in package.__all__ or not hasattr(package, name):
        return [f"{name} is gone"]
    thing, found = getattr(package, name), []
    if "call" in old:
        found += signature_breaks(name, old["call"], thing)
    if "bases" not in old:
        return found
    if not isinstance(thing, type):
        return [f"{name} is no longer a class"]
    for base in old["bases"]:
        if not issubclass(thing, STANDARD_BASES.get(base) or getattr(package, base)):
            found.append(f"{name} is no longer a {base}")
    for method in sorted(set(getattr(thing, "__abstractmethods__", ())) - set(old["abstract"])):
        found.append(f"{name} has the new abstract method {method}")
    for key, was in old.items():
        if not key.startswith("."):
            continue
        member = key[1:]
        if not hasattr(thing, member):
            # A property may become a field, which the class itself does not hold.
            if isinstance(was, list) or member not in getattr(thing, "__dataclass_fields__", ()):
                found.append(f"{name}{key} is gone")
        elif isinstance(was, list):
            found += signature_breaks(name + key, was, getattr(thing, member))
        elif is_method(thing, member):
            found.append(f"{name}{key} has become a method")
        elif not isinstance(now := getattr(thing, member), property) and was not in (
            None,
            repr(now),
        ):
            found.append(f"{name}{key} was {was}, and is {now!r}")
    return found


# Results, and what hooks receive


def reach(roots, path):
    """Follow a path such as `fuzz.cases[].label`, where `[]` is a collection's first member."""
    root, *steps = re.findall(r"\w+|\[\]", path)
    thing = roots[root]
    for step in steps:
        if step == "[]":
            thing = next(iter(thing.values() if isinstance(thing, dict) else thing))
        else:
            thing = getattr(thing, step)
    return thing


def describe_object(thing):
    """Each method's parameters, and None for each other attribute."""
    described = {
        name: parameters(getattr(thing, name)) if is_method(type(thing), name) else None
        for name in member_names(thing)
    }
    if isinstance(thing, tuple):  # It may be unpacked, so its order and length count.
        described["<tuple>"] = list(thing._fields)
    return described


def object_breaks(path, old, roots):
    try:
        thing = reach(roots, path)
    except (AttributeError, StopIteration, TypeError) as error:
        return [f"{path} cannot be reached: {error!r}"]
    found = []
    for name, was in old.items():
        if name == "<tuple>":
            if list(getattr(thing, "_fields", ())) != was:
                found.append(f"{path} no longer unpacks as {was}")
        elif not hasattr(type(thing), name) and not hasattr(thing, name):
            found.append(f"{path}.{name} is gone")
        elif was is not None:
            found += signature_breaks(f"{path}.{name}", was, getattr(thing, name))
        elif is_method(type(thing), name):
            found.append(f"{path}.{name} has become a method")
    return found


def live_objects(folder, assertions):
    """Every kind of result, and everything that a user's own classes are handed."""
    net, seen = subjects.classifier(), {"assertions": assertions}
    train, val, test = map(subjects.images, ("train", "val", "test"))
    few = test[0][:12], test[1][:12]

    class OwnCriterion(ng.Criterion):
        name = "own"

        def start(self, context):
            seen["context"] = context
            return {"seen": torch.zeros(context.layout.neurons, dtype=torch.bool)}

        def update(self, state, batch):
            state["seen"] |= (batch.values > 0).any(0)

        def merge(self, one, other):
            return {"seen": one["seen"] | other["seen"]}

        def result(self, state, layout):
            return ng.Score.of_neurons(state["seen"], layout)

    class OwnAttack(ng.Attack):
        name, eps = "own", 0.3

        def perturb(self, target):
            seen["target"] = target
            return 1 - target.x

    class OwnStrategy(ng.Strategy):
        name = "own"

        def prepare(self, run):
            seen["run"] = run

        def search(self, arena):
            seen["arena"] = arena
            while True:
                seen["trial"] = arena.attempt(arena.rows, arena.random_points(len(arena)))

    class OwnSelector(ng.Selector):
        name = "own"

        def prepare(self, reference):
            seen.update(reference=reference, bank=reference.bank)
            seen["mutator"] = reference.mutator("shift")

        def score(self, batch):
            seen["candidates"] = batch
            return -batch.logits(batch.x).amax(1)

        def rank(self, scores, budget):
            seen["ranking"] = super().rank(scores, budget)
            return seen["ranking"]

    class OwnRecipe(ng.Recipe):
        name = "own"

        def examples(self, workshop, batch, step):
            seen.update(workshop=workshop, batch=batch)
            return batch

    def darken(x, draw):
        seen["draw"] = draw
        return x * draw.amount

    seen["mutation"] = ng.Mutation("darken", darken, low=0.5, high=1, identity=1)
    ng.mutate(few[0], mutations=[seen["mutation"]])
    seen["model"] = ng.Model(net)
    seen["layers"] = ng.layers(net, test)
    seen["activations"] = next(iter(ng.activations(net, test)))
    seen["profile"] = ng.profile(net, train)
    seen["cover"] = ng.cover(net, test, profile=seen["profile"], criteria=["kmnc", OwnCriterion()])
    with ng.watch(net, profile=seen["profile"]) as seen["watch"]:
        net(test[0])
    seen["attack"] = ng.attack(net, few, method=OwnAttack())
    seen["maps"] = ng.rank_maps(
        net, test, heal=True, attack=True, top=2, samples=8, steps=2, eps=0.3, severity=3
    )
    seen["select"] = ng.select(net, test, method=OwnSelector(), train=train, val=val, budget=5)
    seen["compare"] = ng.compare(net, test, methods="gini,random", repeats=2)
    seen["fuzz"] = ng.fuzz(
        net, few, out=folder / "corpus", strategy=OwnStrategy(), severity=1.5, passes=8
    )
    seen["replay"] = ng.replay(net, folder / "corpus")
    cases = 0.9 * train[0][:8], train[1][:8]
    options = subjects.REPAIR | {"steps": 2, "control": True, "mutations": "shift"}
    seen["repair"] = ng.repair(
        net, train, val=val, test=test, cases=cases, method=OwnRecipe(), **options
    )
    seen["audit"] = ng.audit(
        net,
        train=train,
        test=test,
        out=folder / "audit",
        fixed=True,
        fuzz_inputs=4,
        mutations="shift",
        fail_under="accuracy=50%",
    )
    seen["report"] = ng.write_report(folder / "audit", against=folder / "audit", max_drop=["1"])
    return seen


# The command line


def program():
    """The click command that the entry point runs."""
    made, usual = [], typer.main.get_command

    def spy(app):
        made.append(usual(app))
        return made[-1]

    with mock.patch.object(typer.main, "get_command", spy):
        subjects.command(["--version"])
    return made[0]


def describe_command(command):
    """Options by each of their spellings, and arguments by their places."""
    described, places = {}, 0
    for p in command.params:
        default = str(p.default) if isinstance(p.default, Path) else p.default
        facts = {
            "default": REQUIRED if p.required else repr(default) if is_plain(default) else "None",
            "repeatable": p.multiple,
            "values": 0 if getattr(p, "is_flag", False) else p.nargs,
        }
        if p.param_type_name == "argument":
            places += 1
            described[f"argument {places}"] = facts
        else:
            described |= dict.fromkeys([*p.opts, *p.secondary_opts], facts)
    return described


def describe_commands(group):
    commands = {"neurogauge": group, **group.commands}
    return {name: describe_command(command) for name, command in commands.items()}


def command_breaks(name, old, commands):
    if name not in commands:
        return [f"The command {name} is gone"]
    new, found = commands[name], []
    for flag, facts in old.items():
        if flag not in new:
            found.append(f"{name} has lost {flag}")
            continue
        for fact, was in facts.items():
            if was not in (REQUIRED, new[flag][fact]):
                found.append(f"{name} {flag}: {fact} was {was}, and is {new[flag][fact]}")
    for flag in sorted(new.keys() - old.keys()):
        if new[flag]["default"] == REQUIRED:
            found.append(f"{name} newly requires {flag}")
    return found


# JSON

MODEL = "--model subjects:classifier"
MUTATIONS = "--mutations shift,rotate,brightness --severity 3"
AUDIT = f"audit {MODEL} --train train.npz --test test.npz --fuzz-inputs 12 {MUTATIONS}"
# In order, since some read what others wrote.
RUNS = {
    "layers": f"layers {MODEL} --data test.npz",
    "profile": f"profile {MODEL} --train train.npz --surprise -o profile",
    "cover": f"cover {MODEL} --profile profile --test test.npz --test val.npz -o coverage "
    "--fail-under kmnc=1%",
    "combine profiles": "combine profile",
    "combine coverages": "combine coverage --fail-under kmnc=1%",
    "attack": f"attack {MODEL} --data test.npz --eps 0.3 --steps 2",
    "maps": f"maps {MODEL} --data test.npz --heal --attack --top 2 --samples 8 --steps 2 "
    f"--eps 0.3 {MUTATIONS}",
    "select": f"select {MODEL} --pool test.npz --train train.npz --budget 5",
    "compare": f"compare {MODEL} --pool test.npz --methods gini,random --repeats 2",
    "fuzz": f"fuzz {MODEL} --data test.npz --limit 12 --passes 8 --severity 1.5 -o corpus",
    "fuzz a ball": f"fuzz {MODEL} --data test.npz --limit 4 --passes 16 --space linf --eps 0.4",
    "fuzz a regression": "fuzz --model subjects:regressor --task regression --tolerance 0.25 "
    "--data angles.npz --passes 8 --severity 1.5",
    "replay": f"replay corpus {MODEL}",
    "repair": f"repair {MODEL} --train train.npz --val val.npz --test test.npz --cases cases.npz "
    "--steps 2 --samples 40 --max-drop 50",
    "audit": f"{AUDIT} --fixed --fail-under accuracy=50% -o audit",
    "audit of every step": f"{AUDIT} --val val.npz --pool pool.npz --repair --time 1s -o whole",
    "report": "report audit --against audit --max-drop 1",
}


def json_keys(value, path=""):
    """Every key, as `steps.fuzz.result.by_fault[].name`, with the type of what it holds."""
    found = {}
    if isinstance(value, dict):
        for key, member in value.items():
            inner = f"{path}.{key}" if path else key
            kinds = {bool: "boolean", int: "number", float: "number", str: "text"}
            kinds |= {list: "list", dict: "object"}
            found |= {inner: kinds.get(type(member))} | json_keys(member, inner)
    elif isinstance(value, list):
        for member in value:
            for key, kind in json_keys(member, f"{path}[]").items():
                found[key] = found.get(key) or kind
    return found


def json_of_runs():
    """The keys of each of `RUNS`, which write to the working folder."""
    for part in ("train", "val", "test", "pool", "cases", "angles"):
        shutil.copy(subjects.STORED / f"{part}.npz", ".")
    found = {}
    for name, line in RUNS.items():
        status, out, errors = subjects.command([*shlex.split(line), "--json", "-"])
        assert status in (0, 1), f"{line}\n{errors}"
        found[name] = json_keys(json.loads(out))
    return found


def json_breaks(name, old, new):
    """Whether a value is null may depend on the data, so null agrees with every type."""
    found = []
    for key, kind in old.items():
        if key not in new:
            found.append(f"The JSON of {name} has lost {key}")
        elif kind and new[key] and new[key] != kind:
            found.append(f"In the JSON of {name}, {key} was {kind}, and is {new[key]}")
    return found
