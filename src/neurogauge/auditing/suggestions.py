"""The commands that a finding suggests, spelt with the audit's own model, data and options."""

import re
import shlex

from neurogauge.results.audit import Audit

_WEIGHTS = re.compile(r" --weights(-key)? ('[^']*'|\S+)")
# The commands that take the audit's options for mutations. Fuzzing has a severity of its own.
_TAKE_MUTATIONS, _TAKE_SEVERITY = ("fuzz", "maps", "repair"), ("maps", "repair")


class Suggestions:
    def __init__(self, audit: Audit) -> None:
        self._header, self._folder = audit.header, audit.folder

    @property
    def same_audit(self) -> str:
        """The command that made this audit."""
        return str(self._header["command"])

    @property
    def has_own_mutations(self) -> bool:
        """Whether the audit was given --mutations, which `command` then passes on."""
        return bool(self._header["options"]["mutations"])

    def command(self, name: str, own: str = "", **data: str) -> str:
        """`own` is appended as it is. `data` maps each option to the data set that it takes."""
        options = self._header["options"]
        words = ["neurogauge", name, self._header["model_options"]]
        words += [f"--{option} {self._path_of(which)}" for option, which in data.items()]
        if name in _TAKE_MUTATIONS and options["fill"] != 0:
            words.append(f"--fill {options['fill']}")
        if name in _TAKE_SEVERITY and options["severity"] != 1:
            words.append(f"--severity {options['severity']:g}")
        if name in _TAKE_MUTATIONS and self.has_own_mutations:
            words.append(f"--mutations {shlex.quote(','.join(options['mutations']))}")
        if name == "repair" and "val" in self._header["data"]:
            words.append(f"--val {self._path_of('val')}")
        return " ".join([*words, own]).strip()

    def with_weights(self, weights: str, name: str, own: str) -> str:
        """A command on other weights, which are a file in the audit's folder."""
        return f"{_WEIGHTS.sub('', self.command(name))} --weights {self.file(weights)} {own}"

    def file(self, name: str) -> str:
        """A file in the audit's folder, quoted for a shell."""
        return shlex.quote(str(self._folder / name))

    def _path_of(self, data: str) -> str:
        found = self._header["data"].get(data)
        return shlex.quote(found["name"]) if found else data.upper()
