"""A tap for a module that takes none: forward hooks on its submodules, for one call.

A submodule's output is the site of its name. If it returns several tensors, the others are
`name:1`, `name:2` and so on. If it runs several times in a pass, the calls are `name#0`, `name#1`.
A tap always sees the batch first, so each output's axes are found by varying the input's.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import count
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from pellucid.core.taps import Tap
from pellucid.interp.naming import LOGITS
from pellucid.interp.usual_sites import add_usual_sites, hides

_Output = tuple[str, int, int]
"""A submodule's name, which call of it, and which of the tensors that it returns."""


@dataclass(frozen=True)
class Arrangement:
    """How an output lies, and how a tap sees it."""

    site: str
    axes: str
    batch: int | None
    """The output's axis of prompts. None if it has none, as with an embedding of positions."""
    flat: bool = False
    """Whether that axis runs through the positions of each prompt too."""

    def visit(self, output: Tensor, prompts: int, tap: Tap) -> Tensor:
        if self.batch is None:
            seen = output.expand(prompts, *output.shape)
        elif self.flat:
            seen = output.unflatten(0, (prompts, -1))
        else:
            seen = output.movedim(self.batch, 0)
            seen = seen.expand(prompts, *seen.shape[1:])
        # Both are copies, since what follows in the module may work in place.
        seen = seen.clone()
        new = tap(self.site, seen, self.axes)
        if new is seen:
            return output
        if self.batch is not None:
            new = new.flatten(0, 1) if self.flat else new.movedim(0, self.batch)
        elif not new.requires_grad and (new == new[0]).all():
            new = new[0]  # The module may not expect an axis of prompts, so it gets none.
        return new.clone(memory_format=torch.contiguous_format)


Arrangements = Mapping[_Output, Arrangement]


def run_hooked(
    module: nn.Module, inputs: Tensor, tap: Tap, arrangements: Arrangements, **options: Any
) -> Any:
    """Call the module with hooks on the sites that the tap wants. They go even if it raises."""
    wanted = {key: one for key, one in arrangements.items() if tap.wants(one.site)}

    def visit(key: _Output, output: Tensor) -> Tensor:
        return wanted[key].visit(output, len(inputs), tap) if key in wanted else output

    with ExitStack() as hooks:
        add_usual_sites(module, tap, len(inputs), hooks)
        for name in {name for name, _, _ in wanted}:
            hooks.enter_context(_hook(module.get_submodule(name), name, visit))
        return module(inputs, **options)


@torch.no_grad()
def arrange(module: nn.Module, prompt: Tensor) -> Arrangements:
    """Every output that can be a site, for inputs shaped like this batch of one."""
    two, three = (_shapes(module, torch.cat([prompt] * copies)) for copies in (2, 3))
    length = prompt.shape[1] if prompt.ndim > 1 else 1
    other = _at_another_length(module, prompt) if prompt.ndim > 1 else {}
    calls = Counter(name for name, _, number in two if number == 0)
    found = {}
    for key, shape in two.items():
        if key not in three or len(three[key]) != len(shape):
            continue
        grown = [dim for dim, size in enumerate(shape) if three[key][dim] != size]
        if key in other and len(other[key]) == len(shape):
            timed = [dim for dim, size in enumerate(shape) if other[key][dim] != size]
        elif other or prompt.is_floating_point():
            timed = []
        else:  # The model takes one length only, so the size of an axis is all there is to go by.
            timed = [d for d, size in enumerate(shape) if size == length and d not in grown][:1]
        name, call, number = key
        site = name + (f"#{call}" if calls[name] > 1 else "") + (f":{number}" if number else "")
        if one := _arrangement(site, shape, grown, timed, length):
            found[key] = one
    return _without_interleaved(module, prompt, found)


def _arrangement(
    site: str, shape: torch.Size, grown: list[int], timed: list[int], length: int
) -> Arrangement | None:
    """`grown` are the axes that grow with the batch, which has two prompts, and `timed` those that
    grow with their length. None for an output whose prompts cannot be told apart."""
    if grown == [0] and shape[0] == 2 * length and (0 in timed or length > 1):
        inner = _named(len(shape) - 1, [])
        return Arrangement(site, " ".join(["batch", "position", *inner]), 0, flat=True)
    if len(grown) > 1 or (grown and shape[grown[0]] != 2) or not shape:
        return None
    # An axis of size one stands where the batch would, for broadcasting.
    single = [dim for dim, size in enumerate(shape[:-1]) if size == 1 and dim not in timed]
    batch = next(iter(grown or single), None)
    rest = [dim for dim in range(len(shape)) if dim != batch]
    inner = _named(len(rest), [place for place, dim in enumerate(rest) if dim in timed])
    return Arrangement(site, " ".join(["batch", *inner]), batch)


def _named(axes: int, timed: list[int]) -> list[str]:
    """Names for the axes after the batch, of which those at `timed` run along the prompt."""
    times = ["position"] if len(timed) == 1 else ["query", "key"]
    names = dict(zip(timed, times, strict=False))
    if others := [dim for dim in range(axes) if dim not in names]:
        names[others[-1]] = "head" if len(timed) == 2 else "neuron"
    return [names.get(dim, f"axis{dim + 1}") for dim in range(axes)]


def _without_interleaved(module: nn.Module, prompt: Tensor, found: Arrangements) -> Arrangements:
    """A flat output may list each position's prompts together, and would then be misread."""
    kept = dict(found)

    def check(key: _Output, output: Tensor) -> Tensor:
        if key in found and found[key].flat:
            first, second = output.chunk(2)
            if not torch.allclose(first, second, atol=1e-3):
                del kept[key]
        return output

    if any(one.flat for one in found.values()):
        _watch(module, torch.cat([prompt, prompt]), check)
    return kept


def _at_another_length(module: nn.Module, prompt: Tensor) -> dict[_Output, torch.Size]:
    """The shapes for two prompts of another length; none if the model takes no other."""
    other = prompt[:, :-1] if prompt.shape[1] > 1 else torch.cat([prompt, prompt], 1)
    try:
        return _shapes(module, torch.cat([other, other]))
    except Exception:  # A model can refuse a length in any way that it likes.
        return {}


def _shapes(module: nn.Module, inputs: Tensor) -> dict[_Output, torch.Size]:
    shapes = {}

    def note(key: _Output, output: Tensor) -> Tensor:
        shapes[key] = output.shape
        return output

    _watch(module, inputs, note)
    return shapes


def _watch(module: nn.Module, inputs: Tensor, visit: Callable[[_Output, Tensor], Tensor]) -> None:
    with ExitStack() as hooks:
        for name, part in module.named_modules():
            is_site = name not in ("", LOGITS) and not hides(module, name)
            if is_site and not isinstance(part, torch.jit.ScriptModule):
                hooks.enter_context(_hook(part, name, visit))
        module(inputs)


def _hook(part: nn.Module, name: str, visit: Callable[[_Output, Tensor], Tensor]) -> Any:
    """Hand each floating-point tensor that a submodule returns to `visit`, which may replace it."""
    calls = count()

    def hook(module: nn.Module, inputs: Any, output: Any) -> Any:
        call, numbers = next(calls), count()
        old, structure = pytree.tree_flatten(output)
        new = [visit((name, call, next(numbers)), x) if _is_activation(x) else x for x in old]
        changed = any(x is not y for x, y in zip(old, new, strict=True))
        return pytree.tree_unflatten(new, structure) if changed else None

    return part.register_forward_hook(hook)


def _is_activation(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()
