"""Load the user's own objects from `file.py:name` or `package.module:name`."""

import atexit
import hashlib
import importlib
import importlib.util
import re
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from neurogauge.runtime.errors import InputError, listing, reason, unknown
from neurogauge.runtime.files import existing_file

T = TypeVar("T")

_REFERENCE = re.compile(r"(.+\.py|[A-Za-z_][\w.]*):([A-Za-z_][\w.]*)")


def is_reference(text: str) -> bool:
    return _REFERENCE.fullmatch(text) is not None


def load_object(reference: str) -> Any:
    """Run the named file or module, and return the object after the colon."""
    match = _REFERENCE.fullmatch(reference)
    if match is None:
        raise InputError(f"'{reference}' is not of the form file.py:name or package.module:name.")
    where, name = match.groups()
    try:
        found: Any = _run_file(where) if where.endswith(".py") else _import(where)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"Importing {where} failed with {reason(error)}.") from error
    for part in name.split("."):
        if not hasattr(found, part):
            public = (key for key in dir(found) if not key.startswith("_"))
            raise InputError(f"{where} has no '{name}'. It has: {listing(public, 20)}.")
        found = getattr(found, part)
    return found


def build_object(reference: str, wanted: type | tuple[type, ...]) -> Any:
    """As `load_object`, but a class or function is called to get what is wanted."""
    found = load_object(reference)
    if isinstance(found, wanted) or not callable(found):
        return found
    try:
        return found()
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"Calling {reference} with no arguments failed with {reason(error)}. "
            "Name a finished object, or a function that needs no arguments."
        ) from error


def resolve(
    given: object,
    kind: type,
    table: Mapping[str, Callable[[], T]],
    what: str,
    others: Iterable[str] = (),
) -> T:
    """A method of some `kind`, from its name in `table`, from `file.py:name`, or as it is.

    `others` are further names, which the caller has dealt with, to offer beside a wrong one.
    """
    made = given
    if isinstance(given, str) and is_reference(given.strip()):
        made = build_object(given.strip(), kind)
    elif isinstance(given, str):
        if (name := given.strip().lower()) not in table:
            raise unknown(what, name, [*table, *others, "file.py:name"])
        made = table[name]()
    named: T = require_named(made, kind, given)
    return named


def require_named(made: object, kind: type, given: object) -> Any:
    if not isinstance(made, kind) or not isinstance(getattr(made, "name", None), str):
        hint = " Give an instance of the class." if isinstance(made, type) else ""
        raise InputError(f"{given} is not a neurogauge.{kind.__name__} with a `name`.{hint}")
    return made


def _import(name: str) -> ModuleType:
    _search(Path.cwd())
    return importlib.import_module(name)


def _run_file(where: str) -> ModuleType:
    file = existing_file(where).resolve()
    # The content is part of the name: a file runs once, and again only after an edit.
    source = file.read_bytes()
    stem = file.stem.replace(".", "_")
    name = f"{stem}_{hashlib.sha256(bytes(file) + source).hexdigest()[:8]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        _search(Path.cwd())
        _search(file.parent)
        _offer_to_workers(name, file, source)
        try:
            exec(compile(source, file, "exec"), module.__dict__)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _offer_to_workers(name: str, file: Path, source: bytes) -> None:
    """Make the module importable by `name`, which is how a spawned process finds its classes.

    A DataLoader's workers are spawned on macOS and Windows, and inherit only `sys.path`.
    """
    with suppress(OSError):  # Without a temporary folder, all else still works.
        folder = _modules_folder().name
        code = f"__file__ = {str(file)!a}\nexec(compile({source!r}, __file__, 'exec'))\n"
        Path(folder, f"{name}.py").write_text(code)
        if folder not in sys.path:
            sys.path.append(folder)


@cache
def _modules_folder() -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory(prefix="neurogauge-", ignore_cleanup_errors=True)
    atexit.register(folder.cleanup)
    return folder


def _search(folder: Path) -> None:
    """Let the user's code import its neighbours, as it can when run as a script."""
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
