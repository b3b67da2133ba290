"""Train small neural networks, verify whether they are really right, and explain how they work."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

# A rule calls this millions of times, so it is not looked up through `__getattr__`.
from pellucid.tasks.variables import variable as variable

if TYPE_CHECKING:
    from pellucid.api import *  # noqa: F403


def __getattr__(name: str) -> Any:
    # Importing PyTorch takes seconds, which `pellucid --help` should not wait for.
    if name in _PACKAGES:
        return import_module(f"pellucid.{name}")
    if name == "__all__" or not name.startswith("_"):
        api = import_module("pellucid.api")
        if name == "__all__" or name in api.__all__:
            return getattr(api, name)
    raise AttributeError(f"module 'pellucid' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*import_module("pellucid.api").__all__, *_PACKAGES]


_PACKAGES = (
    "analysis",
    "core",
    "games",
    "interp",
    "layers",
    "models",
    "programs",
    "report",
    "studies",
)
