"""How the kernel is told a step: an instruction, which is a row of `WORDS` integers.

They are the opcode, the lengths of three loops, where its table starts, and the length of the
result's last axis. Then come four for the result and for each operand: its first cell, and its
stride along each loop.
"""

from pellucid.kernels.lanes import inline
from pellucid.kernels.pointers import Pointer, advanced

TABLE, WIDTH, OPERANDS, WORDS = 4, 5, 6, 32
OUTER_PRODUCT = 0
"""The opcode of a `DOT` whose first loop moves only one operand, and second only the other."""


@inline
def operand(word: Pointer, cells: Pointer, which: int) -> tuple[Pointer, int, int, int]:
    """Where the result (0) or an operand starts, and its stride along each loop."""
    at = OPERANDS + 4 * which
    return advanced(cells, word[at]), word[at + 1], word[at + 2], word[at + 3]
