"""What an answer must be, whatever its values: its members, its result, and what it may call."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from pellucid.judge import blame
from pellucid.judge.blame import Fault
from pellucid.judge.exercise import Case, Exercise


class Forbidding(TorchFunctionMode):
    """Watches the calls that are really made, so an alias is caught and a comment is not."""

    def __init__(self, forbidden: Mapping[str, str]) -> None:
        super().__init__()
        self.forbidden = forbidden

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for part, name in self.forbidden.items():
            if part in getattr(func, "__name__", ""):
                raise _not_allowed(name, blame.running())
        return func(*args, **kwargs or {})


def build(
    exercise: Exercise, answer: Any, case: Case
) -> tuple[Callable[..., Any], dict[str, Tensor]]:
    """The function to call and, for a class, the weights of a new instance."""
    if exercise.settings is None:
        return answer, {}
    instance = answer(*exercise.settings(case).values())
    where = blame.definition(answer, "__init__")
    members = list(getattr(instance, "__dict__", {}).values())
    if isinstance(instance, nn.Module):
        members += instance.train(not case.evaluating).modules()
    if any(isinstance(member, nn.MultiheadAttention) for member in members):
        raise _not_allowed("torch.nn.MultiheadAttention", where)

    weights: dict[str, Tensor] = {}
    for name, widths in exercise.projections(case).items():
        layer = _projection(instance, name, widths, where)
        for other, weight in weights.items():
            if weight.data_ptr() == layer.weight.data_ptr():
                raise Fault(
                    f"{name} and {other.partition('.')[0]} share one weight{blame.at(where)}",
                    "Each projection learns something of its own, so each needs its own layer.",
                )
        weights[f"{name}.weight"] = layer.weight
        if layer.bias is not None:
            weights[f"{name}.bias"] = layer.bias
    forward = getattr(instance, "forward", None)
    if forward is None or getattr(forward, "__func__", None) is nn.Module.forward:
        raise Fault(
            f"The class has no method named forward{blame.at(where)}",
            "Check its spelling, and that it is indented as far as __init__.",
        )
    return forward, weights


def require_tensors(outputs: Mapping[str, Any], answer: Any) -> None:
    for name, value in outputs.items():
        if not isinstance(value, Tensor):
            raise Fault(
                f"The answer returns {kind_of(value)} as its {name}, where one tensor is "
                f"expected{blame.at(blame.definition(answer))}",
                "End with a `return` of that tensor alone, computed with PyTorch.",
            )


def kind_of(value: Any) -> str:
    return "nothing" if value is None else f"a {type(value).__name__}"


def _projection(instance: Any, name: str, widths: tuple[int, int], where: str) -> nn.Linear:
    layer = getattr(instance, name, None)
    mend = f"Make self.{name} an nn.Linear in __init__, with the widths that the exercise gives."
    if layer is None:
        raise Fault(f"The class has no member {name}{blame.at(where)}", mend)
    if not isinstance(layer, nn.Linear):
        raise Fault(f"{name} is a {type(layer).__name__}, not an nn.Linear{blame.at(where)}", mend)
    if (found := tuple(reversed(layer.weight.shape))) != widths:
        raise Fault(f"{name} is nn.Linear{found}, not nn.Linear{widths}{blame.at(where)}", mend)
    if layer.weight.dtype != torch.float32 or not layer.weight.is_cpu:
        raise Fault(
            f"{name} holds {layer.weight.dtype} on {layer.weight.device}{blame.at(where)}",
            "Leave the type and the device to the caller; the judge uses float32 on the CPU.",
        )
    return layer


def _not_allowed(name: str, where: str) -> Fault:
    return Fault(
        f"The answer uses {name}, which is not allowed{blame.at(where)}",
        "That is the very thing to write. Build it from simpler operations.",
    )
