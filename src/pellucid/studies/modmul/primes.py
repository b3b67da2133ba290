"""The primes that the baselines train on, and those that they never see."""

import random
import zlib
from functools import cache

import gmpy2

_HELD_OUT_ONE_IN = 8
_ALWAYS_SEEN = 16


def is_held_out(prime: int) -> bool:
    """Decided by the prime alone, so that the split is the same in every run."""
    checksum = zlib.crc32(hex(prime).encode())
    return prime > _ALWAYS_SEEN and checksum % _HELD_OUT_ONE_IN == 0


@cache
def pool(width: int, draws: int, held_out: bool) -> list[int]:
    """The distinct primes on one side of the split, among `draws` uniform ones of that width."""
    return [prime for prime in _draw(width, draws) if is_held_out(prime) == held_out]


@cache
def _draw(width: int, draws: int) -> list[int]:
    stream, found = random.Random(width), list[int]()
    while len(found) < draws:
        if gmpy2.is_prime(number := stream.randrange(1 << width - 1, 1 << width)):
            found.append(number)
    return sorted(set(found))
