"""For tokens that are numbers: the waves in their embedding, and in the neurons."""

from pellucid.analysis.frequencies.measuring import Frequencies, measure, with_formation
from pellucid.analysis.frequencies.writing import section

__all__ = ["Frequencies", "measure", "section", "with_formation"]
