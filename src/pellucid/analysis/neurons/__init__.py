"""What neurons respond to, in words that are tested by changing those neurons."""

from pellucid.analysis.neurons.measuring import Neurons, measure
from pellucid.analysis.neurons.writing import section

__all__ = ["Neurons", "measure", "section"]
