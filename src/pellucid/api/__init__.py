"""Every command as a function. These are the names that `import pellucid` gives."""

from pellucid.api.any_model import load_edited
from pellucid.api.catalogue import catalogue
from pellucid.api.check import check
from pellucid.api.compare import compare
from pellucid.api.decompile import decompile
from pellucid.api.demo import demo
from pellucid.api.evaluate import evaluate
from pellucid.api.explain import explain
from pellucid.api.export import export
from pellucid.api.import_run import import_run
from pellucid.api.predict import predict
from pellucid.api.probe import probe
from pellucid.api.repair import repair
from pellucid.api.resume import resume
from pellucid.api.runs import load
from pellucid.api.starter import starter
from pellucid.api.sweep import sweep
from pellucid.api.train import train
from pellucid.api.verify import verify
from pellucid.core.errors import InputError
from pellucid.core.run import Run
from pellucid.core.taps import Tap
from pellucid.layers.attention import MultiHeadAttention
from pellucid.studies.choosing import Automaton, Slot, task
from pellucid.tasks.variables import variable

__all__ = [
    "Automaton",
    "InputError",
    "MultiHeadAttention",
    "Run",
    "Slot",
    "Tap",
    "catalogue",
    "check",
    "compare",
    "decompile",
    "demo",
    "evaluate",
    "explain",
    "export",
    "import_run",
    "load",
    "load_edited",
    "predict",
    "probe",
    "repair",
    "resume",
    "starter",
    "sweep",
    "task",
    "train",
    "variable",
    "verify",
]
