"""A rule's variables inside the model: where each can be read, and where it is used."""

from pellucid.analysis.variables.findings import Variable, Variables
from pellucid.analysis.variables.search import measure, probe
from pellucid.analysis.variables.writing import section

__all__ = ["Variable", "Variables", "measure", "probe", "section"]
