"""A detector's own loss, which it gives as torchvision's do: `net(images, targets)` in training.

Any module may answer otherwise in training mode, as a head does that then returns its logits. So
all are switched, except those for which the mode only adds chance or updates a statistic.
"""

import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_structure

from neurogauge.models.execution.failures import located
from neurogauge.models.inputs import Inputs, parameters_of
from neurogauge.runtime.errors import ModelError

_RANDOM_OR_COUNTING = (nn.modules.dropout._DropoutNd, nn.modules.batchnorm._NormBase)
_DROPOUTS = [getattr(F, name) for name in dir(F) if "dropout" in name and name[0] != "_"]
_switched: WeakKeyDictionary[nn.Module, set[str]] = WeakKeyDictionary()  # Names, for each network.


def has_own_loss(net: nn.Module) -> bool:
    return "targets" in parameters_of(net).names


def own_loss(net: nn.Module, inputs: Inputs, targets: list[dict[str, Tensor]]) -> Tensor:
    """The sum of its losses. Modules that the loss does not need stay in the mode they are in."""

    def call() -> Any:
        return net(list(inputs.x) if inputs.as_list else inputs.x, targets=targets)

    is_learning = any(m.training for m in net.modules() if isinstance(m, _RANDOM_OR_COUNTING))
    try:
        if net not in _switched:
            _switched[net] = _needed(net, call, inputs.x.device)
        modes = {m: True for name, m in net.named_modules() if name in _switched[net]}
        with _in_modes(modes), nullcontext() if is_learning else _WithoutDropout():
            returned = call()
    except Exception as error:
        raise ModelError(f"The detector's own loss fails with {located(error)}.") from error
    losses = list(returned.values()) if isinstance(returned, Mapping) else [returned]
    if not losses or not all(isinstance(one, Tensor) and one.numel() == 1 for one in losses):
        raise ModelError(
            "Given targets in training mode, a detector must return its loss, or a dictionary of "
            "losses that are to be added up."
        )
    return torch.stack([one.sum() for one in losses]).sum()


def _needed(net: nn.Module, call: Callable[[], Any], device: torch.device) -> set[str]:
    """The modules to switch, from one watched pass that leaves no trace."""
    modes = {m: not isinstance(m, _RANDOM_OR_COUNTING) for m in net.modules()}
    watch = _Watch(device)
    with ExitStack() as undo:
        undo.enter_context(torch.random.fork_rng([device] if device.type == "cuda" else []))
        undo.callback(random.setstate, random.getstate())
        for module in modes:
            if isinstance(module, torch.jit.ScriptModule):  # It takes no hooks.
                modes[module] = any(module.children())
            elif modes[module]:
                buffers = {n: t for n, t in module._buffers.items() if t is not None}
                undo.callback(module._buffers.update, buffers)
                module._buffers.update({n: t.clone() for n, t in buffers.items()})
                undo.enter_context(module.register_forward_pre_hook(watch.enter))
                undo.enter_context(module.register_forward_hook(watch.leave, with_kwargs=True))
        with _in_modes(modes), torch.no_grad(), _WithoutDropout():
            call()
    return {name for name, m in net.named_modules() if modes[m] and m not in watch.needless}


class _Watch:
    """Finds the modules whose own code draws random numbers or writes to their buffers, and that
    in evaluation mode return things of the same form. One that returns a loss is never among them,
    although it may sample proposals for it.
    """

    def __init__(self, device: torch.device) -> None:
        self.device, self.needless = device, set[nn.Module]()
        self._running: list[tuple[nn.Module, list[Tensor]]] = []  # Each with its buffers on entry.
        self._drawing: set[nn.Module] = set()
        self._state, self._is_repeating = self._generators(), False

    def enter(self, module: nn.Module, _: object) -> None:
        if not self._is_repeating:
            self._note_draws()
            self._running.append((module, [t.clone() for t in module.buffers(recurse=False)]))

    def leave(self, module: nn.Module, args: Any, kwargs: Any, returned: object) -> None:
        if self._is_repeating:
            return
        self._note_draws()
        before = self._running.pop()[1]
        wrote = not all(map(torch.equal, before, module.buffers(recurse=False)))
        tensors = (one for one in tree_leaves(returned) if isinstance(one, Tensor))
        is_loss = any(one.numel() == 1 and one.is_floating_point() for one in tensors)
        if (wrote or module in self._drawing) and not is_loss:
            self._is_repeating = True
            with _in_modes({module: False}), suppress(Exception):
                if tree_structure(module.forward(*args, **kwargs)) == tree_structure(returned):
                    self.needless.add(module)
            self._state, self._is_repeating = self._generators(), False

    def _note_draws(self) -> None:
        before, self._state = self._state, self._generators()
        if before != self._state and self._running:
            self._drawing.add(self._running[-1][0])

    def _generators(self) -> list[object]:
        states = [torch.get_rng_state()]
        states += [torch.cuda.get_rng_state(self.device)] if self.device.type == "cuda" else []
        return [random.getstate(), *(state.numpy().tobytes() for state in states)]


class _WithoutDropout(TorchFunctionMode):
    """A module that the loss needs may call `F.dropout` by its own mode."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return args[0] if func in _DROPOUTS else func(*args, **(kwargs or {}))


@contextmanager
def _in_modes(modes: Mapping[nn.Module, bool]) -> Iterator[None]:
    usual = {module: module.training for module in modes}
    for module, mode in modes.items():
        module.training = mode
    try:
        yield
    finally:
        for module, mode in usual.items():
            module.training = mode
