"""Draw the reports of a stored audit, alone or against an earlier one."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from jinja2 import TemplateError

from neurogauge.report.markdown import MARK as MARKDOWN_MARK
from neurogauge.report.markdown import summary
from neurogauge.report.notebook import framed
from neurogauge.report.page import MARK as PAGE_MARK
from neurogauge.report.page import page
from neurogauge.results.audit import Audit
from neurogauge.results.changes import Change, Changes, measures
from neurogauge.results.gates import Verdict
from neurogauge.runtime.errors import InputError, listing, reason, unknown
from neurogauge.runtime.files import StrPath, atomic, check_target

Drops = float | str | Iterable[float | str]


@dataclass(frozen=True)
class Report:
    audit: Audit = field(repr=False)
    changes: Changes | None = field(repr=False)
    page: Path
    summary: Path

    @property
    def verdicts(self) -> tuple[Verdict, ...]:
        """Of `max_drop`. The audit's own gates were judged when it ran."""
        return self.changes.verdicts if self.changes else ()

    @property
    def passed(self) -> bool:
        return all(verdict.passed for verdict in self.verdicts)

    def to_dict(self) -> dict[str, Any]:
        return {**self.audit.to_dict(), "changes": self.changes and self.changes.to_dict()}

    def _repr_html_(self) -> str:
        return framed(page(self.audit, self.changes))


def write_report(
    audit: Audit | StrPath,
    *,
    against: Audit | StrPath | None = None,
    max_drop: Drops = (),
    out: StrPath | None = None,
) -> Report:
    """Write `report.html` and `summary.md` from an audit's folder, or into `out`.

    `against` adds what changed since another audit. `max_drop` gates that, in points: a number
    for accuracy, coverage and survival, or text such as `recall:crack=2`.
    """
    new = audit if isinstance(audit, Audit) else Audit.load(audit)
    drops = [max_drop] if isinstance(max_drop, float | int | str) else list(max_drop)
    if drops and against is None:
        raise InputError("--max-drop compares two audits. Give the earlier one with --against.")
    old = against if against is None or isinstance(against, Audit) else Audit.load(against)
    folder = new.folder if out is None else Path(out).expanduser()
    try:
        changes = None if old is None else _changes(new, old, drops)
        texts = {PAGE_MARK: page(new, changes), MARKDOWN_MARK: summary(new, changes)}
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, TemplateError) as error:
        raise InputError(f"{new.folder} is unfinished or damaged ({reason(error)}).") from error
    files = folder / "report.html", folder / "summary.md"
    for file, (mark, text) in zip(files, texts.items(), strict=True):
        check_target(file, "a report of ours", partial(_begins_with, mark))
        with atomic(file) as draft:
            draft.write_text(text, encoding="utf-8", errors="replace")
    return Report(new, changes, *files)


def _begins_with(mark: str, file: Path) -> bool:
    with file.open("rb") as stream:
        return mark.encode() in stream.read(1024)


def _changes(new: Audit, old: Audit, drops: list[float | str]) -> Changes:
    now, before = measures(new), measures(old)
    rows = {name: Change(name, before[name], now[name]) for name in now if name in before}
    ours, theirs = new.header["options"], old.header["options"]
    options = [f"--{name}" for name in ours if ours[name] != theirs.get(name)]
    hashes = [a.header["hashes"] for a in (new, old)]
    differences = ["weights"] * (new.header["setup"]["weights"] != old.header["setup"]["weights"])
    differences += [f"{n} data" for n in hashes[0] if hashes[0][n] != hashes[1].get(n)] + options
    if drops and options:
        raise InputError(
            f"The audits differ in {listing(options)}, so their figures cannot be gated."
        )
    if drops and (unfinished := [str(a.folder) for a in (new, old) if not a.complete]):
        raise InputError(f"The audit in {unfinished[0]} is unfinished, so it cannot be gated.")
    verdicts = []
    # The allowance that names a measure most closely wins.
    by_closeness = sorted(drops, key=lambda drop: ("=" in str(drop), bool({*":@"} & {*str(drop)})))
    for name, points in dict(p for drop in by_closeness for p in _allowances(drop, old)).items():
        if name not in rows:
            raise InputError(f"--max-drop gates {name}, which {new.folder} did not measure.")
        if not (rows[name].old.steady and rows[name].new.steady):
            raise InputError(
                f"The clock chose the inputs of {name}, so it cannot be gated. "
                "Run both audits with --fixed, or name the measures, as in --max-drop accuracy=1."
            )
        least = round(rows[name].old.value - points / 100, 12)
        verdicts.append(Verdict(name, least, round(rows[name].new.value, 12), True))
    if drops:
        verdicts.append(
            Verdict("answers", 2, now["answers"].value if "answers" in now else 0, False)
        )
    return Changes(str(old.folder), tuple(differences), tuple(rows.values()), tuple(verdicts))


def _allowances(drop: float | str, old: Audit) -> Iterator[tuple[str, float]]:
    shares = [name for name, measure in measures(old).items() if measure.is_share]
    name, _, text = str(drop).rpartition("=")
    try:
        points = float(text.removesuffix("%"))
    except ValueError:
        points = -1
    if not 0 <= points <= 100:
        raise InputError(f"--max-drop takes points, as in 1 or recall:crack=2, not '{drop}'.")
    if not name:
        names = [share for share in shares if ":" not in share]
    elif not (names := [s for s in shares if name in (s, s.split(":")[0], s.split("@")[0])]):
        raise unknown("measure", name, shares)
    return ((share, points) for share in names)
