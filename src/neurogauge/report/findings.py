"""The few things in an audit that matter, in plain words, each with the command to run next."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any, NamedTuple

from neurogauge.report.words import change_in_words, fill_in_words, plural, share, strength
from neurogauge.results.audit import DONE, SKIPPED, Audit
from neurogauge.results.changes import unreadable
from neurogauge.runtime.errors import listing

FAULT, CAUTION, GOOD = "fault", "caution", "good"
_MOST = 5
_AMOUNTS = {"jpeg": "quality ", "gaussian-noise": "a deviation of ", "blur": "a strength of "}
_AMOUNTS |= dict.fromkeys(("scale", "contrast", "brightness"), "a factor of ")
_WEIGHTS = re.compile(r" --weights(-key)? ('[^']*'|\S+)")


class Finding(NamedTuple):
    level: str
    section: str
    headline: str
    detail: str
    command: str


def findings(audit: Audit) -> list[Finding]:
    """Faults first. What the audit could not do or read is never crowded out."""
    writer, found = _Writer(audit), list[Finding]()
    for name in ("accuracy", "fuzz", "tolerance", "repair", "maps", "coverage", "select"):
        if name in audit.results:
            found += getattr(writer, name)(audit[name])
    if audit.results.get("accuracy", {}).get("answers") == 1:
        found = found[:1]
    found.sort(key=lambda one: one.level != FAULT and one.section != "repair")
    return [*writer.unfinished(), *writer.unread(), *found[:_MOST], *writer.skipped()]


class _Writer:
    def __init__(self, audit: Audit) -> None:
        self.audit = audit

    def command(self, name: str, own: str = "", **data: str) -> str:
        """`data` maps each option to the audit's data set that it takes."""
        given = "".join(f" --{option} {self.path_of(which)}" for option, which in data.items())
        if name in ("fuzz", "maps", "repair"):
            options = self.audit.header["options"]
            given += f" --fill {options['fill']}" * (options["fill"] != 0)
            given += f" --severity {options['severity']:g}" * (
                name != "fuzz" and options["severity"] != 1
            )
            if options["mutations"]:
                given += f" --mutations {shlex.quote(','.join(options['mutations']))}"
        if name == "repair" and "val" in self.audit.header["data"]:
            given += f" --val {self.path_of('val')}"
        return f"neurogauge {name} {self.audit.header['model_options']}{given} {own}".strip()

    def path_of(self, data: str) -> str:
        found = self.audit.header["data"].get(data)
        return shlex.quote(found["name"]) if found else data.upper()

    def file(self, name: str) -> str:
        return shlex.quote(str(self.audit.folder / name))

    def unfinished(self) -> Iterator[Finding]:
        again = self.audit.header["command"]
        by_cause = defaultdict(list)
        for name, step in self.audit.steps.items():
            if step.status not in (DONE, SKIPPED):
                by_cause[step.cause or "It was interrupted."].append(name)
        for cause, names in by_cause.items():
            headline = f"The {listing(names)} step{'s' * (len(names) > 1)} did not finish"
            yield Finding(FAULT, "method", headline, cause, again)

    def unread(self) -> Iterator[Finding]:
        for data, (skipped, size) in unreadable(self.audit).items():
            yield Finding(
                FAULT if skipped > 0.05 * size else CAUTION,
                "method",
                f"{skipped:,} of {size:,} inputs of the {data} data could not be read",
                f"The figures are of the other {size - skipped:,}. Run without --skip-unreadable "
                "to see what is wrong with the first.",
                self.audit.header["command"].replace(" --skip-unreadable", ""),
            )

    def skipped(self) -> Iterator[Finding]:
        by_cause = defaultdict(list)
        for name, step in self.audit.steps.items():
            if step.status == SKIPPED:
                by_cause[step.cause].append(name)
        for cause, names in by_cause.items():
            headline = f"Skipped: {listing(names)}"
            yield Finding(CAUTION, "method", headline, cause, self.audit.header["command"])

    def accuracy(self, result: dict[str, Any]) -> Iterator[Finding]:
        if result["answers"] < 2:
            yield Finding(
                FAULT,
                "accuracy",
                "The model gives the same answer to every input",
                "The other figures mean little. Check the weights, and add any --mean, --std, "
                "--resize or --crop that the model was trained with.",
                self.audit.header["command"],
            )
            return
        if untested := result["untested"]:
            yield Finding(
                FAULT if result["inputs"] >= 10 * len(result["classes"]) else CAUTION,
                "accuracy",
                f"{len(untested):,} of the model's classes went untested",
                f"Nothing is known about {listing(untested, 4)}: none is among the "
                f"{plural(result['inputs'], 'input')} that were tested.",
                self.command("select", "-o picks.csv", train="train", pool="pool"),
            )
        judged = [row for row in result["classes"] if row["recall_samples"] >= 10]
        worst = min(judged, key=lambda row: row["recall"], default=None)
        if worst and worst["recall_interval"][1] < result["accuracy"] - 0.02:
            names = {row["number"]: row["name"] for row in result["classes"]}
            mistakes = (
                cell for cell in result["confusion"] if cell[0] == worst["number"] != cell[1]
            )
            _, rival, count = max(mistakes, key=lambda cell: cell[2])
            yield Finding(
                FAULT if worst["recall"] < result["accuracy"] - 0.1 else CAUTION,
                "accuracy",
                f"Class {worst['name']} is recognised only {share(worst['recall'])} of the time",
                f"Overall accuracy is {share(result['accuracy'])}. Of its "
                f"{worst['recall_samples']:,} inputs, {count:,} were taken for {names[rival]}. "
                "Label more of the inputs that it gets wrong.",
                self.command("select", "-o picks.csv", train="train", pool="pool"),
            )

    def fuzz(self, result: dict[str, Any]) -> Iterator[Finding]:
        if not result["failures"]:
            yield Finding(
                GOOD,
                "failures",
                f"No small change broke any of {plural(result['seeds'], 'right prediction')}",
                "That is no proof. A longer search, or larger changes, may find some.",
                self.command("fuzz", "--severity 0.4 --passes 256 -o corpus", data="test"),
            )
            return
        groups = result["by_fault"]
        example = min(groups[:5], key=lambda group: group["smallest"]["change"].count(" "))
        label, _, predicted = example["name"].partition(" → ")
        outcome = f"{label} is taken for {predicted}" if predicted else f"the output is {label}"
        yield Finding(
            FAULT if result["survival"] < 0.9 else CAUTION,
            "failures",
            f"Small changes break {share(1 - result['survival'])} of right predictions",
            f"Fuzzing broke {result['failing_seeds']:,} of {result['seeds']:,}. For instance, "
            f"{outcome} when the image is {change_in_words(example['smallest']['change'])}. "
            + (fill_in_words(result) or "Every failure is saved as a regression test."),
            self.command("replay", self.file("corpus")),
        )

    def tolerance(self, result: dict[str, Any]) -> Iterator[Finding]:
        curve = result["curves"][0]
        clean, worst = curve["clean"]["accuracy"], curve["worst"]
        if clean - worst["accuracy"] > result["bearable"]:
            mutations = shlex.quote(f"deepfeature,gaussian-noise,{curve['name']}")
            usual = "gaussian-noise shift rotate scale shear contrast brightness blur"
            trained = curve["name"] in usual.split() or self.audit.header["options"]["mutations"]
            own = "" if trained else f"--mutations {mutations}"
            yield Finding(
                FAULT if clean - worst["accuracy"] > 0.2 else CAUTION,
                "tolerance",
                f"Of all mutations, {curve['name']} hurts most",
                f"At {_AMOUNTS.get(curve['name'], '')}{strength(worst['amount'], curve['unit'])}, "
                "accuracy falls from "
                f"{share(clean)} to {share(worst['accuracy'])}. "
                "If your inputs can vary so, train for it.",
                self.command("repair", own, train="train", test="test"),
            )

    def repair(self, result: dict[str, Any]) -> Iterator[Finding]:
        before, after, control = (result[key] for key in ("before", "after", "control"))
        moved = f"from {share(before['mutated'])} to {share(after['mutated'])}"
        if result["accepted"] and not result["harmed_on_test"]:
            gained = result["over_control"]["mutated"]["change_interval"][0] > 0
            gained &= result["changes"]["clean"]["change_interval"][1] >= 0
            weights = self.file(PurePath(result["file"]).name)
            replay = _WEIGHTS.sub("", self.command("replay"))
            yield Finding(
                GOOD if gained else CAUTION,
                "repair",
                f"A repair takes accuracy under mutation {moved}",
                f"Plain further training reaches {share(control['mutated'])}. Clean accuracy goes "
                f"from {share(before['clean'])} to {share(after['clean'])}. "
                f"The guard, on {result['guard'][0]['samples']:,} inputs, could show no harm.",
                f"{replay} --weights {weights} {self.file('corpus')}",
            )
        else:
            harmed, judged = (
                result["harmed"] + result["harmed_on_test"],
                result["guard"][0]["samples"],
            )
            objection = f"harms {listing(harmed, 4)}. A longer, gentler one may pass."
            if not harmed:
                objection = f"{judged:,} inputs are too few to rule out harm. Give a larger --val."
            yield Finding(
                FAULT,
                "repair",
                "The repair did harm" if result["accepted"] else "The repair was not accepted",
                f"It takes accuracy under mutation {moved}, but {objection}",
                self.command("repair", "--learning-rate 0.005", train="train", test="test"),
            )

    def maps(self, result: dict[str, Any]) -> Iterator[Finding]:
        if result["healed_samples"] and result["healed_interval"][0] > result["healed_control"]:
            top = result["maps"][0]
            yield Finding(
                CAUTION,
                "maps",
                f"{result['healing']['maps']} of {result['ranked']:,} feature maps account for "
                f"{share(result['healed'])} of failures under mutation",
                f"Restoring them undoes those failures; random maps undo "
                f"{share(result['healed_control'])}. The most fragile is channel {top['channel']} "
                f"of {top['layer']}.",
                self.command("maps", "--attack", data="test"),
            )

    def coverage(self, result: dict[str, Any]) -> Iterator[Finding]:
        name = next((n for n, count in result["counts"].items() if count["total"]), None)
        if name is None or len(result["growth"]) < 2:
            return
        half, whole = (point["coverage"][name] for point in result["growth"][-2:])
        if whole > 1.1 * half:
            yield Finding(
                CAUTION,
                "coverage",
                "More tests would still reach new behaviour",
                f"The second half of {plural(result['inputs'], 'input')} raised {name} from "
                f"{share(half)} to {share(whole)}. See what another suite adds.",
                self.command("cover", f"--profile {self.file('profile.safetensors')}", test="test")
                + " --test MORE",
            )

    def select(self, result: dict[str, Any]) -> Iterator[Finding]:
        yield Finding(
            GOOD,
            "selection",
            f"{plural(result['budget'], 'input')} of the pool should be labelled first",
            "Add a column named label to their table, and train on them.",
            self.command("repair", f"--cases {self.file('picks.csv')}", train="train", test="test"),
        )
