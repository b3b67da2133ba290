"""Whether a model computes what its weights say, or a user's code has a part in it."""

from torch import nn
from torch.nn.utils.parametrize import type_before_parametrizations

_OWN_PARTS = ("pellucid.", "torch.nn.modules.", "torch.nn.utils.parametrize")


def is_plain(model: nn.Module) -> bool:
    """Whether a model is Pellucid's, with no hook, and no part of another kind put into it."""
    return type(model).__module__.startswith("pellucid.") and all(map(is_own, model.modules()))


def is_own(part: nn.Module) -> bool:
    kind = type_before_parametrizations(part)
    return not _is_altered(part) and kind.__module__.startswith(_OWN_PARTS)


def is_hooked(model: nn.Module) -> bool:
    """Whether any part has a PyTorch hook, or a `forward` in place of its class's."""
    return any(map(_is_altered, model.modules()))


def _is_altered(part: nn.Module) -> bool:
    return bool(part._forward_hooks or part._forward_pre_hooks or "forward" in vars(part))
