"""Read a `.pt2` archive, and run none of the code that it can hold.

`torch.export.load` unpickles weights, constants and sample inputs, loads compiled libraries,
evaluates sizes and guards, imports the modules that a structure names, calls whatever a node names,
and pastes names into Python source. So torch is handed only tensors and a graph that are read here.
"""

import ast
import io
import json
import pickle
import re
import zipfile
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from neurogauge.models.loading.operators import ON_FILES, may_run_code, require_library
from neurogauge.models.loading.pickles import load_tensors
from neurogauge.runtime.errors import InputError, ModelError

_GRAPH, _OLD_GRAPH = "models/model.json", "serialized_exported_program.json"  # Up to torch 2.7.
_ARITHMETIC = re.compile(
    r"_operator\.(eq|ne|le|ge|lt|gt|neg|pos|mul|add|sub|floordiv|truediv|mod|pow|and_|or_|[lr]shift)"
    r"|math\.trunc|torch\._?sym_(not|int|float|ite|max|min|sqrt)"
    r"|torch\.ops\.export\.access_subclass_inner_tensor\.default"
    r"|torch\.ops\.higher_order\.(cond|while_loop|map_impl|scan|associative_scan|out_dtype"
    r"|flex_attention|wrap_with_set_grad_enabled|wrap_with_autocast)"
)
_SYMPY = re.compile(
    r"Symbol|Integer|Rational|Float|Add|Mul|Pow|Max|Min|Abs|floor|ceiling|And|Or|Not|Piecewise"
    r"|ExprCondPair|Eq|Ne|Equality|Unequality|(Strict)?(Less|Greater)Than|OpaqueUnaryFn_[a-z\d]+"
    r"|true|false|oo|int_oo|[a-z]{1,2}\d+"
)
_SYNTAX = ast.Expression, ast.Call, ast.keyword, ast.Load, ast.Tuple, ast.BinOp, ast.UnaryOp
_OPERATORS = ast.Compare, ast.operator, ast.unaryop, ast.cmpop
_PATHS = {"parameter_name", "buffer_name", "tensor_constant_name"}
_QUOTED = {"as_string", "as_strings"}  # Arguments, which reach the source through `repr`.
_NUMBERS = {"as_float", "as_floats", "as_float_lists"}  # JSON has "-Infinity" as text.
_LEAF: dict[str, Any] = {"type": None, "context": None, "children_spec": []}


def read_program(path: Path) -> torch.export.ExportedProgram:
    """With every tensor on the CPU, wherever it was exported."""
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        root = zipfile.Path(archive, "" if _OLD_GRAPH in names else f"{names[0].split('/')[0]}/")
        if (root / _OLD_GRAPH).exists():
            stored = json.loads((root / _OLD_GRAPH).read_bytes())
            parts = (root / f"serialized_{kind}.pt" for kind in ("state_dict", "constants"))
            weights, constants = (_unpickled(part, path) for part in parts)
        elif not (root / _GRAPH).exists() and any("/aotinductor/" in name for name in names):
            raise may_run_code(path, "holds a library compiled by AOTInductor, and no graph")
        else:
            stored = json.loads((root / _GRAPH).read_bytes())
            weights, constants = (_tensors(root, kind, path) for kind in ("weights", "constants"))
    for name, tensor in (weights | constants).items():
        _checked(name, "parameter_name", path)
        if not isinstance(tensor, Tensor):
            raise may_run_code(path, f"holds {name} as a pickled object")
    serde = import_module("torch._export.serde.serialize")
    graph = json.dumps(_program(stored, path)).encode()
    program: torch.export.ExportedProgram = serde.deserialize(
        serde.SerializedArtifact(graph, weights, constants, b"")
    )
    return program


def _tensors(root: zipfile.Path, kind: str, path: Path) -> dict[str, Any]:
    folder = root / "data" / kind
    if (folder / "model.pt").exists():  # As torch 2.8 wrote them.
        return dict(_unpickled(folder / "model.pt", path))
    serde = import_module("torch._export.serde.serialize")
    found: dict[str, Any] = {}
    flats: dict[str, Tensor] = {}  # Tied weights are views of one file.
    listed = json.loads((folder / f"model_{kind}_config.json").read_bytes())["config"]
    for name, entry in listed.items():
        file, form = entry["path_name"], entry["tensor_meta"]
        if form is None:
            raise may_run_code(path, f"holds {name} as a pickled object")
        if entry["use_pickle"]:  # A subclass of tensor, as torchao's are.
            found[name] = _unpickled(folder / file, path)
            continue
        dtype = serde.deserialize_scalar_type(form["dtype"])
        sizes, strides = ([one["as_int"] for one in form[key]] for key in ("sizes", "strides"))
        if file not in flats and (raw := bytearray((folder / file).read_bytes())):
            flats[file] = torch.frombuffer(raw, dtype=dtype).clone()
        flat = flats.get(file, torch.empty(0, dtype=dtype))
        tensor = flat.as_strided(sizes, strides, form["storage_offset"]["as_int"])
        found[name] = nn.Parameter(tensor, form["requires_grad"]) if entry["is_param"] else tensor
    return found


def _unpickled(member: zipfile.Path, path: Path) -> Any:
    try:
        return load_tensors(io.BytesIO(raw), path) if (raw := member.read_bytes()) else {}
    except pickle.UnpicklingError as error:
        raise may_run_code(path, f"holds pickled objects in {member.name}") from error


def _program(stored: dict[str, Any], path: Path) -> dict[str, Any]:
    """The graph alone, as a function of one tensor. Guards, notes and sample inputs are dropped."""
    module = stored["graph_module"]
    kinds = [next(iter(spec)) for spec in module["signature"]["input_specs"]]
    if (count := kinds.count("user_input") + kinds.count("constant_input")) != 1:
        raise ModelError(f"{path} takes {count} inputs. It must take one tensor.")
    call = module["module_call_graph"][0]["signature"]
    fields = module.get("treespec_namedtuple_fields") or {}
    takes = _tuple_of(_tuple_of(_LEAF), _dictionary_of([], []))
    signature = {
        "inputs": [],
        "outputs": [],
        "in_spec": json.dumps([1, takes]),
        "out_spec": json.dumps([1, _plain(json.loads(call["out_spec"])[1], fields)]),
        "forward_arg_names": _checked(call.get("forward_arg_names") or [], "", path)[:1],
    }
    kept = {key: _checked(module[key], key, path) for key in ("graph", "signature")}
    return {
        "graph_module": kept | {"module_call_graph": [{"fqn": "", "signature": signature}]},
        "range_constraints": {
            size: _checked(bounds, "", path) for size, bounds in stored["range_constraints"].items()
        },
        **{
            key: _checked(stored[key], key, path)
            for key in ("opset_version", "schema_version", "verifiers")
        },
    }


def _plain(spec: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
    """The structure of the outputs as tuples and dictionaries, for which nothing is imported."""
    if spec["type"] is None:
        return _LEAF
    members = [_plain(member, fields) for member in spec["children_spec"]]
    keys = spec["context"]
    if spec["type"] == "collections.namedtuple":
        keys = fields.get(keys, {}).get("field_names")
    else:
        keys = json.loads(keys) if isinstance(keys, str) else keys["dict_context"]
    if isinstance(keys, list) and keys and isinstance(keys[0], list):  # A dataclass's.
        keys = keys[0]
    if isinstance(keys, list) and [type(key) in (str, int) for key in keys] == [True] * len(
        members
    ):
        return _dictionary_of(keys, members)
    return _tuple_of(*members)


def _tuple_of(*members: dict[str, Any]) -> dict[str, Any]:
    return {"type": "builtins.tuple", "context": "null", "children_spec": members}


def _dictionary_of(keys: list[Any], members: list[dict[str, Any]]) -> dict[str, Any]:
    return {"type": "builtins.dict", "context": json.dumps(keys), "children_spec": members}


def _checked(value: Any, key: str, path: Path) -> Any:
    """Part of the graph. Text must be a bare word, unless its `key` is known to allow more."""
    if key == "metadata":
        return {}
    if key in ("device", "as_device") and isinstance(value, dict) and "type" in value:
        return {"type": "cpu", "index": None}
    if isinstance(value, dict):
        return {_checked(k, "", path): _checked(member, k, path) for k, member in value.items()}
    if isinstance(value, list):
        return [_checked(member, key, path) for member in value]
    if not isinstance(value, str) or key in _QUOTED:
        return value
    if key in _NUMBERS:
        return float(value)
    if key == "expr_str":
        return _size(value, path)
    if key in ("target", "as_operator"):
        _require_operator(value, path)
    elif not re.fullmatch(r"(?!.*(^|\.)__)[\w. /:+-]+" if key in _PATHS else r"\w*", value):
        raise may_run_code(path, f"has {value[:80]!r} where a name belongs")
    return value


def _require_operator(target: str, path: Path) -> None:
    if _ARITHMETIC.fullmatch(target):
        return
    found = re.fullmatch(r"torch\.ops\.(\w+)\.(\w+)\.(?!__)(\w+)", target)
    if not found or found[1] == "higher_order" or found[2] in ON_FILES:
        raise may_run_code(path, f"calls {target[:80]!r}, which is no operator on tensors")
    require_library(found[1], path)
    packet = getattr(getattr(torch.ops, found[1]), found[2], None)
    if not isinstance(getattr(packet, found[3], None), torch._ops.OpOverload):
        raise InputError(f"{path} calls {target}, which torch {torch.__version__} does not have.")


def _size(text: str, path: Path) -> str:
    """A formula in the sizes of the input. SymPy evaluates it, and any text inside it too."""
    tree = ast.parse(text, mode="eval")
    functions = import_module("torch.utils._sympy.functions").__all__
    words = [
        call.args[0]
        for call in ast.walk(tree)
        if isinstance(call, ast.Call) and call.args
        if getattr(call.func, "id", "") in ("Symbol", "Float")
    ]
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            is_plain = node.id in functions or bool(_SYMPY.fullmatch(node.id))
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            is_plain = node in words and bool(re.fullmatch(r"[a-z]+\d+|[\d.e+-]+", node.value))
        elif isinstance(node, ast.Constant):
            is_plain = isinstance(node.value, int | float)
        else:
            is_plain = isinstance(node, (*_SYNTAX, *_OPERATORS))
        if not is_plain:
            raise may_run_code(path, f"has {text[:80]!r} where a size belongs")
    return ast.unparse(tree)
