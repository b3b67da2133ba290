"""What `explain` measures and writes for any task.

In each module, `measure` returns a value for a notebook, and `section` turns it into blocks.
"""

from pellucid.analysis import (
    ablation,
    attribution,
    circuit,
    disagreement,
    formation,
    frequencies,
    grokking,
    heads,
    lengths,
    neurons,
    one_input,
    patching,
    program,
    proof,
    variables,
)

__all__ = [
    "ablation",
    "attribution",
    "circuit",
    "disagreement",
    "formation",
    "frequencies",
    "grokking",
    "heads",
    "lengths",
    "neurons",
    "one_input",
    "patching",
    "program",
    "proof",
    "variables",
]
