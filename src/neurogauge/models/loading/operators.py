"""The operators that a saved graph may call: those that compute on tensors, and do nothing else."""

from importlib import import_module
from pathlib import Path

from neurogauge.runtime.errors import InputError
from neurogauge.runtime.extras import require_extra

ON_FILES = ("save", "from_file")  # Of aten's operators, the only ones that open a file.
_BUILT_IN = {"aten", "prim", "prims", "quantized", "_quantized", "prepacked", "mkldnn_prepacked"}


def require_library(name: str, path: Path) -> None:
    """Register a library of operators, or refuse it. A file never chooses what is imported."""
    if name == "quantized_decomposed":
        import_module("torch.ao.quantization.fx._decomposed")
    elif name == "torchao":
        require_extra("torchao.quantization", "torchao", str(path))
    elif name == "torchvision":
        require_extra("torchvision", "torchvision", str(path))
    elif name not in _BUILT_IN:
        raise may_run_code(path, f"calls operators of the library '{name[:80]}'")


def may_run_code(path: Path | str, cause: str) -> InputError:
    return InputError(
        f"{path} {cause}, so loading it could run any code. If you trust it, load it in a "
        "function, and give that as --model file.py:name."
    )
