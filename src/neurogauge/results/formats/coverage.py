"""A stored coverage."""

from neurogauge.results.coverage import Basis, Coverage, Suite
from neurogauge.results.formats import container, records
from neurogauge.runtime.files import StrPath


def write_coverage(coverage: Coverage, path: StrPath) -> None:
    basis = coverage.basis and {
        "digest": coverage.basis.digest,
        "tally": records.write_tally(coverage.basis.tally),
        "constant": coverage.basis.constant,
    }
    header = {
        **records.write_setup(coverage.setup),
        "basis": basis,
        "scores": {name: records.write_score(score) for name, score in coverage.scores.items()},
        "suites": [
            {"tally": records.write_tally(one.tally), "coverage": one.coverage, "adds": one.adds}
            for one in coverage.suites
        ],
    }
    arrays: container.Arrays = {}
    for number, suite in enumerate(coverage.suites):
        arrays |= container.flatten(f"suite{number}", {n: suite.states[n] for n in coverage})
    container.write(path, "coverage", header, arrays)


def read_coverage(path: StrPath) -> Coverage:
    with container.read(path, "coverage") as (header, arrays):
        scores = {name: records.read_score(row) for name, row in header["scores"].items()}
        suites = tuple(
            Suite(
                records.read_tally(row["tally"]),
                row["coverage"],
                row["adds"],
                container.unflatten(f"suite{number}", list(scores), arrays),
            )
            for number, row in enumerate(header["suites"])
        )
        if basis := header["basis"]:
            basis = Basis(basis["digest"], records.read_tally(basis["tally"]), basis["constant"])
        return Coverage(records.read_setup(header), scores, suites, basis)
