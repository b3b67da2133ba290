"""The SAIR Modular Arithmetic Challenge: its tiers, generator and scoring."""

import hmac
import random
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import gmpy2

PUBLIC_SEED = "modchallenge-public-benchmark-v1"
PROBLEMS_PER_TIER = 100
_PRIMES_PER_TIER = 5
_PASS_MARK = 0.9


class Problem(NamedTuple):
    a: int
    b: int
    p: int
    tier: int | None = None

    @property
    def answer(self) -> int:
        return self.a * self.b % self.p


class Tier(NamedTuple):
    """Primes lie between `2**low` and `2**high`, and operands below `2**operand_bits`."""

    low: int
    high: int
    operand_bits: int


TIERS = {
    1: Tier(1, 3, 32),
    2: Tier(4, 8, 48),
    3: Tier(9, 16, 64),
    4: Tier(17, 32, 96),
    5: Tier(33, 64, 128),
    6: Tier(65, 128, 256),
    7: Tier(129, 256, 512),
    8: Tier(257, 512, 1024),
    9: Tier(513, 1024, 2048),
    10: Tier(1025, 2048, 4096),
}
"""The scored tiers. Tier 0, plain multiplication, is read from files but not generated."""


def generate(tier: int, seed: str = PUBLIC_SEED) -> list[Problem]:
    """A tier's problems, as the challenge draws them from the seed's UTF-8 bytes."""
    primes = _primes(tier, seed)
    stream = _stream(seed, f"cases-tier-{tier}")

    def operand() -> int:
        return stream.randrange(1 << TIERS[tier].operand_bits)

    edges = [(0, operand()), (operand(), 0), (1, operand()), (operand(), 1)]
    problems = [Problem(a, b, p, tier) for (a, b), p in zip(edges, primes, strict=False)]
    while len(problems) < PROBLEMS_PER_TIER:
        p = primes[stream.randrange(_PRIMES_PER_TIER)]
        problems.append(Problem(operand(), operand(), p, tier))
    return problems


def score(problems: Sequence[Problem], answers: Sequence[int | None]) -> dict[str, float]:
    """The challenge's metrics. None counts as wrong, and overall a tier that is absent as 0."""
    counts = Counter(problem.tier for problem in problems)
    right = Counter(
        problem.tier
        for problem, answer in zip(problems, answers, strict=True)
        if answer == problem.answer
    )
    by_tier = {tier: right[tier] / counts[tier] for tier in (0, *TIERS) if tier in counts}
    scored = {tier: share for tier, share in by_tier.items() if tier in TIERS}
    metrics: dict[str, float] = {}
    if scored:
        metrics["overall_accuracy"] = sum(scored.values()) / len(TIERS)
        passed = [tier for tier, share in scored.items() if share >= _PASS_MARK]
        metrics["highest_tier_above_90"] = max(passed, default=0)
    metrics |= {f"tier_{tier}": share for tier, share in by_tier.items()}
    return metrics | {"correct": right.total(), "accuracy": right.total() / len(problems)}


def _primes(tier: int, seed: str) -> list[int]:
    if tier == 1:
        return [2, 3, 5, 7, 2]
    low, high = 1 << TIERS[tier].low, 1 << TIERS[tier].high
    stream = _stream(seed, f"primes-tier-{tier}")
    primes: dict[int, None] = {}
    while len(primes) < _PRIMES_PER_TIER:
        prime = gmpy2.next_prime(stream.randrange(low, high))
        primes[int(prime if prime < high else gmpy2.next_prime(low))] = None
    return list(primes)


def _stream(seed: str, label: str) -> random.Random:
    return random.Random(hmac.digest(seed.encode(), label.encode(), "sha256"))
