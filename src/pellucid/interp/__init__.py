"""Tools for finding out how a model works. `docs/interp.md` is their manual.

Each takes a run or a model first, then prompts, and returns a value that draws itself.
"""

from pellucid.core.metrics import Metric, log_probability, logit, logit_difference
from pellucid.interp.activations import (
    Activations,
    SiteAxes,
    TopInputs,
    cache,
    mean_activations,
    sites,
    top_inputs,
)
from pellucid.interp.circuits import composition, ov_circuit, qk_circuit
from pellucid.interp.discovery import Circuit, find_circuit
from pellucid.interp.edges import EdgeCircuit, find_edges, score_edges
from pellucid.interp.edited import EditedModel
from pellucid.interp.edits import ablate, replace, steer
from pellucid.interp.implicit import implicit_attention
from pellucid.interp.labelled import Labelled
from pellucid.interp.logits import attribute_logits, logit_lens
from pellucid.interp.patching import attribution_patch, patch
from pellucid.interp.paths import path_patch
from pellucid.interp.probing import Probe, probe
from pellucid.interp.subspaces import Subspace, find_subspace
from pellucid.interp.weights import Weights

__all__ = [
    "Activations",
    "Circuit",
    "EdgeCircuit",
    "EditedModel",
    "Labelled",
    "Metric",
    "Probe",
    "SiteAxes",
    "Subspace",
    "TopInputs",
    "Weights",
    "ablate",
    "attribute_logits",
    "attribution_patch",
    "cache",
    "composition",
    "find_circuit",
    "find_edges",
    "find_subspace",
    "implicit_attention",
    "log_probability",
    "logit",
    "logit_difference",
    "logit_lens",
    "mean_activations",
    "ov_circuit",
    "patch",
    "path_patch",
    "probe",
    "qk_circuit",
    "replace",
    "score_edges",
    "sites",
    "steer",
    "top_inputs",
]
