"""What commands return: values that print for people and serialise for programs."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import ROUND_FLOOR, Context
from math import floor, log10, sqrt
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

_Z_95 = 1.959964


class Result(BaseModel):
    """`str()` is what a command prints, and the fields are its `--json`."""

    model_config = ConfigDict(defer_build=True)  # A command makes few of the kinds it imports.

    @property
    def failed(self) -> bool:
        """Whether the command ends with status 1."""
        return False


class Probing(Result):
    """What `probe` finds."""

    @abstractmethod
    def figures(self) -> dict[str, float]:
        """What a sweep keeps of it, the chief figure first."""


class Interval(BaseModel):
    """A 95% confidence interval from a sample of `n`."""

    low: float
    high: float
    n: int


@dataclass(frozen=True)
class Share:
    """A sampled share: `hits` out of `n` independent draws."""

    hits: float
    n: int

    @property
    def value(self) -> float:
        return self.hits / self.n

    def interval(self) -> Interval:
        """Wilson's score interval, which stays sensible at 0% and 100%."""
        widening = _Z_95**2 / self.n
        centre = (self.value + widening / 2) / (1 + widening)
        half = sqrt(widening * self.value * (1 - self.value) + widening**2 / 4) / (1 + widening)
        low = 0.0 if self.hits == 0 else centre - half
        high = 1.0 if self.hits == self.n else centre + half
        return Interval(low=low, high=high, n=self.n)


class Evaluation(Result):
    examples: int
    source: str
    """What was scored, such as "the test split"."""
    metrics: dict[str, float]
    intervals: dict[str, Interval] = {}
    seconds: float = 0.0

    @classmethod
    def of(cls, examples: int, source: str, metrics: Mapping[str, float | Share]) -> Self:
        """Give a sampled metric as a `Share`, and it gets its sample size and interval."""
        return cls(
            examples=examples,
            source=source,
            metrics={k: v.value if isinstance(v, Share) else v for k, v in metrics.items()},
            intervals={k: v.interval() for k, v in metrics.items() if isinstance(v, Share)},
        )

    @property
    def scope(self) -> str:
        return f"{self.examples:,} examples: {self.source}"

    def __str__(self) -> str:
        return f"Scored {self.scope}.\n{metric_lines(self.metrics, self.intervals)}"


def metric_lines(metrics: Mapping[str, float], intervals: Mapping[str, Interval]) -> str:
    width, lines = max(map(len, metrics), default=0), []
    for name, value in metrics.items():
        line = f"  {name:<{width}}  {value:<8.6g}"
        if span := intervals.get(name):
            line += f"  95% interval {span.low:.4f} to {span.high:.4f}, n = {span.n:,}"
        lines.append(line.rstrip())
    return "\n".join(lines)


class Prediction(Result):
    output: Any
    expected: Any = None
    """The right answer, where the task knows it."""

    def __str__(self) -> str:
        if self.expected is None or self.output == self.expected:
            return str(self.output)
        return f"{self.output} (wrong: the answer is {self.expected})"


def percent(share: float) -> str:
    """A share in words that never rounds a near miss up to 100%, or a rare event down to 0%."""
    for decimals in range(1, 12):
        text = f"{share:.{decimals}%}"
        if share in (0, 1) or float(text[:-1]) not in (0, 100):
            break
    return text.replace(".0%", "%")


def at_least(share: float) -> str:
    """A share that is short of the whole, rounded down to a tenth of a percent or of its gap."""
    gap = max(1 - share, 1e-10)
    decimals = max(1, -floor(log10(gap)) - 2)
    steps = 10 ** (decimals + 2)
    return f"{floor(min(share, 1 - gap) * steps) / steps:.{decimals}%}"


def rounded_down(bound: float) -> str:
    """A bound from below to three figures, so that it is still one."""
    return f"{Context(3, ROUND_FLOOR).create_decimal(bound):g}"


def large(count: int) -> str:
    """In full while that can be read, and then as a power of ten."""
    if count < 10**15:
        return f"{count:,}"
    exponent = len(str(count)) - 1 if count < 10**300 else int(log10(count))
    return (
        f"10^{exponent}" if count == 10**exponent else f"{count / 10**exponent:.2f} × 10^{exponent}"
    )


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
