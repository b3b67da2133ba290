"""Horner's loop around a network that is run directly: the readable form of `runner`."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from pellucid.core.task import Batch, Model
from pellucid.studies.modmul.challenge import Problem

Step = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]
"""From the bits of `t`, `y`, `p` and an operand's `bit`, the bits of `(2t + bit * y) mod p`."""


def bit_rows(numbers: Sequence[int], width: int) -> Tensor:
    """Bits as (batch, position), low bit first."""
    size = -(-width // 8)
    packed = np.frombuffer(b"".join(n.to_bytes(size, "little") for n in numbers), np.uint8)
    return torch.from_numpy(np.unpackbits(packed.reshape(-1, size), 1, width, "little"))


def numbers_of(rows: Tensor) -> list[int]:
    packed = np.packbits(rows.numpy(), axis=1, bitorder="little")
    return [int.from_bytes(row.tobytes(), "little") for row in packed]


def features(x: Tensor, y: Tensor, p: Tensor, bit: Tensor) -> Tensor:
    """A network's input, (batch, position, 4), with each row's one bit at every position."""
    return torch.stack([x, y, p, bit[:, None].expand_as(x)], dim=-1)


def examples(rows: Sequence[tuple[int, int, int, int, int]], width: int) -> Batch:
    """`inputs` and `target`, from rows of `x`, `y`, `p`, the one bit, and the result."""
    x, y, p, bit, result = (bit_rows(column, width) for column in zip(*rows, strict=True))
    return {"inputs": features(x, y, p, bit[:, 0]), "target": result.float()}


def one_call(network: Model) -> Step:
    """For a network that has learned a whole step."""
    return lambda *inputs: (network(features(*inputs)) > 0).to(torch.uint8)


def two_calls(cell: Model) -> Step:
    """For a cell that has learned `(x + gate * y) mod p`."""
    add = one_call(cell)
    return lambda t, y, p, bit: add(add(t, t, p, torch.ones_like(bit)), y, p, bit)


@torch.no_grad()
def multiply(step: Step, problems: Sequence[Problem], width_for: Callable[[int], int]) -> list[int]:
    """Stream `b` against 1 to get its residue, then `a` against that residue."""
    by_width = defaultdict(list)
    for problem in problems:
        by_width[width_for(problem.p)].append(problem)
    answers: dict[Problem, int] = {}
    for width, group in by_width.items():
        p = bit_rows([problem.p for problem in group], width)
        one = bit_rows([1] * len(group), width)
        residue = _stream(step, [problem.b for problem in group], one, p)
        product = _stream(step, [problem.a for problem in group], residue, p)
        answers |= zip(group, numbers_of(product), strict=True)
    return [answers[problem] for problem in problems]


def _stream(step: Step, operands: list[int], y: Tensor, p: Tensor) -> Tensor:
    lengths = torch.tensor([max(1, operand.bit_length()) for operand in operands])
    bits = bit_rows(operands, int(lengths.max()))
    t = torch.zeros_like(p)
    for position in reversed(range(bits.shape[1])):
        begun = lengths > position
        t[begun] = step(t[begun], y[begun], p[begun], bits[begun, position])
    return t
