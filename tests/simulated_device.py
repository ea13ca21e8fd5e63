"""A second torch device, `sim`, whose tensors lie in host memory and obey a GPU's rules.

It refuses to mix its tensors or generators with the CPU's, as CUDA does, and has no float64, as
Apple's GPUs have none, unless `SIM_FLOAT64` is set. `SIM_FAULT` names an operation that it then
gets slightly wrong. Importing this cannot be undone, so tests run it as a program:

python tests/simulated_device.py selftest --device sim
"""

import ctypes
import os

import torch
from torch.utils import backend_registration as registration

CPU, aten = torch.device("cpu"), torch.ops.aten
ON_CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
SEQUENCES = list, tuple
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
HAS_FLOAT64, FAULT = "SIM_FLOAT64" in os.environ, os.environ.get("SIM_FAULT")
EXTENSION_DEVICE = 12  # In DLPack's numbering.
capsule_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Backend(registration._DummyBackendModule):
    def get_rng_state(self, device=None):
        return torch.get_rng_state()

    def set_rng_state(self, state, device=None):
        pass

    def get_amp_supported_dtype(self):
        return [torch.bfloat16]


def replaced(value, by_id):
    if isinstance(value, SEQUENCES):
        return (list if isinstance(value, list) else tuple)(replaced(one, by_id) for one in value)
    return by_id[id(value)]


def leaves(values):
    found = []
    for one in values:
        found += leaves(one) if isinstance(one, SEQUENCES) else (one,)
    return found


def is_sim(value):
    return isinstance(value, torch.Tensor) and not (value.is_cpu or value.is_meta)


def on_host(value):
    """The same memory, as a tensor of the CPU."""
    if isinstance(value, torch.device) and value.type == "sim":
        return CPU
    if not is_sim(value):
        return value
    if not value.numel():
        return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype)
    held = value.untyped_storage()
    same = torch._C._construct_storage_from_data_pointer(held.data_ptr(), CPU, held.nbytes())
    layout = value.storage_offset(), value.shape, value.stride()
    return torch.empty(0, dtype=value.dtype).set_(same, *layout)


def on_sim(value):
    """The same memory, with another device written into its DLPack description."""
    if not isinstance(value, torch.Tensor):
        return value
    if value.dtype == torch.float64 and not HAS_FLOAT64:
        raise TypeError("The sim device has no float64.")
    layout = value.shape, value.stride(), value.storage_offset()
    if value.nbytes and value.nbytes == value.untyped_storage().nbytes():
        whole = relabelled(value)
        if whole.stride() == layout[1]:
            return whole
    flat = torch.empty(0 if value.numel() else 1, dtype=value.dtype)
    flat = relabelled(flat.set_(value.untyped_storage()) if value.numel() else flat)
    return aten.as_strided.default.redispatch(ON_CPU, flat, *layout)


def relabelled(tensor):
    capsule = torch._C._to_dlpack(tensor)
    address = capsule_address(capsule, b"dltensor")
    ctypes.c_int.from_address(address + 8).value = EXTENSION_DEVICE
    ctypes.c_int.from_address(address + 12).value = 0
    return torch._C._from_dlpack(capsule)


def kernel_for(operation):
    name, declared = operation._schema.name.removeprefix("aten::"), operation._schema.arguments
    written = [n for n, one in enumerate(declared) if one.alias_info and one.alias_info.is_write]
    wants_tensor = [n for n, one in enumerate(declared) if str(one.type) == "Tensor"]
    draws = any("Generator" in str(one.type) for one in declared)

    def run(*args, **kwargs):
        given = leaves((*args, *kwargs.values()))
        generators = (one for one in given if type(one) is Generator)
        if draws and any(one._cdata not in OWN_GENERATORS for one in generators):
            raise RuntimeError(f"{name} got a generator of the CPU.")
        targets = leaves([args[n] if n < len(args) else kwargs[declared[n].name] for n in written])
        # Indices may be on the CPU, and so may a tensor of no dimensions.
        placed = [args[0], *args[2:]] if name in INDEXING else given
        strays = (t for t in placed if isinstance(t, torch.Tensor) and t.ndim and not is_sim(t))
        if next(strays, None) is not None or not all(map(is_sim, targets)):
            raise RuntimeError(f"{name} got tensors of both sim:0 and the CPU.")
        twins = {id(one): on_host(one) for one in given}
        args = [replaced(one, twins) for one in args]
        kwargs = {key: replaced(one, twins) for key, one in kwargs.items()}
        has_number = any(n < len(args) and isinstance(args[n], int | float) for n in wants_tensor)
        result = (operation.overloadpacket if has_number else operation)(*args, **kwargs)
        if name == FAULT:
            result.mul_(1.01)
        for target in targets:
            if twins[id(target)].shape != target.shape:
                target.data = on_sim(twins[id(target)])
        same = {id(twins[id(target)]): target for target in targets}
        made = {id(one): on_sim(one) for one in leaves([result]) if id(one) not in same}
        return replaced(result, made | same)

    return run


def copy_from(source, target, non_blocking=False):
    on_host(target).copy_(on_host(source))
    return target


def register(library):
    has = torch._C._dispatch_has_kernel_for_dispatch_key
    for full in torch._C._dispatch_get_all_op_names():
        name, _, overload = full.removeprefix("aten::").partition(".")
        convolves = name in ("convolution", "convolution_backward", "_convolution")
        if not full.startswith("aten::") or not (has(full, "CPU") or convolves):
            continue
        if has(full, "CompositeImplicitAutograd") or name in ("_fused_sdp_choice", "is_pinned"):
            continue
        operation = getattr(getattr(aten, name), overload or "default")
        results = operation._schema.returns
        if name == "set_" or any(r.alias_info and not r.alias_info.is_write for r in results):
            library.impl(operation, viewing(operation), "PrivateUse1")
        else:
            library.impl(operation, kernel_for(operation), "PrivateUse1")
    library.impl("_copy_from", copy_from, "PrivateUse1")


def viewing(operation):
    return lambda *args, **kwargs: operation.redispatch(ON_CPU, *args, **kwargs)


def deep_copy(tensor, memo, usual=torch.Tensor.__deepcopy__):
    """The device has no allocator, so its storages cannot be cloned."""
    if not is_sim(tensor):
        return usual(tensor, memo)
    return memo.setdefault(id(tensor), tensor.detach().clone().requires_grad_(tensor.requires_grad))


Generator, OWN_GENERATORS = torch.Generator, {}


class Claiming(type):
    """A backend in Python cannot make generators, so those of the CPU are noted as its own."""

    def __instancecheck__(cls, value):
        return isinstance(value, Generator)

    def __call__(cls, device="cpu"):
        made = Generator()
        if torch.device(device).type == "sim":
            OWN_GENERATORS[made._cdata] = made
        return made


registration._setup_privateuseone_for_python_backend("sim", Backend())
torch.autograd.set_multithreading_enabled(False)
register(LIBRARY := torch.library.Library("aten", "IMPL"))
torch.Tensor.__deepcopy__, torch.Generator = deep_copy, Claiming("Generator", (), {})

if __name__ == "__main__":
    from neurogauge.cli import main

    main()
