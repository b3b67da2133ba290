"""The result of verification, whatever the method."""

from typing import Any, Literal

from pydantic import BaseModel, computed_field

from pellucid.core.domain import Inputs
from pellucid.core.results import Result, Share, at_least, counted, large, percent, rounded_down

_PRINTED = 10

Method = Literal["proof", "exhaustive", "search"]


class Counterexample(BaseModel):
    input: Any
    expected: Any
    got: Any
    margin: float | None = None

    def __str__(self) -> str:
        margin = "" if self.margin is None else f" (margin {self.margin:.4g})"
        return f"{self.input}: expected {self.expected}, got {self.got}{margin}"


class MarginMap(BaseModel):
    """The domain in cells, each with its smallest margin (None if empty) and its failures."""

    rows: str
    columns: str
    margins: list[list[float | None]]
    failures: list[list[int]]


class FailureRate(BaseModel):
    """How many of some independent draws from the task failed, with a 95% interval for the rate."""

    failed: int
    drawn: int
    low: float
    high: float

    @classmethod
    def of(cls, failed: int, drawn: int) -> "FailureRate":
        interval = Share(failed, drawn).interval()
        return cls(failed=failed, drawn=drawn, low=interval.low, high=interval.high)

    def __str__(self) -> str:
        return (
            f"Of {self.drawn:,} inputs that the task drew at random, {self.failed:,} failed. At "
            f"95% confidence, the rate is from {percent(self.low)} to {percent(self.high)}."
        )


class Condition(BaseModel):
    """Something that many failures share."""

    words: str
    covers: float
    """The share of the failures that meet it."""
    holds_for: float
    """The share of random inputs that meet it."""
    tried: int
    """How many of those the model was run on."""
    failed: int

    def __str__(self) -> str:
        rate = f"{self.failed:,} of {self.tried:,} random such inputs fail"
        return f"{self.words}: {self.covers:.0%} of the failures; {rate}"


class Conditions(BaseModel):
    lines: list[Condition]
    covers: float
    """The share of the failures that meet any of them."""
    holds_for: float
    """The share of random inputs that do, without which the first would say nothing."""
    failures: int
    """How many failures the shares are of. The conditions were fitted to others."""

    @property
    def summary(self) -> str:
        return (
            f"{self.covers:.0%} of {self.failures:,} failures, and {percent(self.holds_for)} of "
            "random inputs, meet one of these conditions, which were fitted to other failures"
        )


class Spot(BaseModel):
    """The inputs that have one right answer at one output, in a proof by bounds."""

    output: int
    answer: str
    margin: float | None
    """The smallest that the model gave there, on the inputs that the bounds picked out."""
    open: float
    """The share of them that no bound covers."""


class Proof(BaseModel):
    """How a proof by bounds went."""

    cases: int
    regions: int
    """How many sets of inputs were bounded: the cases, and the halves of those that were cut."""
    bounded: float
    """The share of all inputs' outputs that bounds show to be right."""
    unfinished: int
    """How many sets were waiting when it stopped."""
    listed: int
    """How many outputs were run on the ordinary model, for want of a bound."""
    spots: list[Spot]
    rule: str
    """How the automaton was checked against the plain rule."""


class Verdict(Result):
    method: Method
    checked: int
    failures: int
    disputed: int = 0
    """How many inputs the ordinary model, in float32, was seen to decide otherwise than float64."""
    min_margin: float | None
    """The smallest that was met. In a proof that holds, a bound that none is below."""
    seconds: float = 0.0
    counterexamples: list[Counterexample] = []
    """The worst failures, worst first."""
    closest: list[Counterexample] = []
    """The inputs with the smallest margins, where none failed."""
    domain: int | None = None
    """How many inputs there are. A pass or a proof that checked fewer was partial."""
    covers: list[str] = []
    flaws: dict[str, int] = {}
    """Faults that are counted apart from `failures`."""
    claim: str = ""
    """What a proof establishes, such as "exact at every width"."""
    notes: list[str] = []
    weights: str = ""
    """The hash of the weights that were checked."""
    answers: str = ""
    """For a user's rule, a digest of the right answers that the weights were held to."""
    map: MarginMap | None = None
    rate: FailureRate | None = None
    """For a search, whose count of failures says nothing of how common they are."""
    conditions: Conditions | None = None
    proof: Proof | None = None
    _failing: Inputs | None = None
    """From a pass just made, the failures' codes in random order: all, or a uniform 20,000."""
    _closest: Inputs | None = None
    """From one too, the codes of the 20,000 inputs with the lowest margins, lowest first."""

    def __eq__(self, other: object) -> bool:
        """The codes are not stored, and a stored verdict equals the one that it was made from."""
        return isinstance(other, Verdict) and vars(self) == vars(other)

    @property
    def failed(self) -> bool:
        return self.failures > 0

    @computed_field  # type: ignore[prop-decorator]
    @property
    def complete(self) -> bool:
        """Whether the verdict speaks of every input."""
        if self.method == "proof" and self.domain is None:
            return not self.failed
        return self.method != "search" and self.checked == self.domain

    @property
    def headline(self) -> str:
        failures = counted(self.failures, "failure")
        if self.method == "proof" and not (self.complete and self.failed):
            if self.counterexamples:
                return f"Refuted: not {self.claim}"
            if self.domain and not self.complete:
                return (
                    f"Undecided: bounds cover at least {at_least(self.checked / self.domain)} of "
                    f"the {large(self.domain)} inputs, and no failure was found"
                )
            return f"{'Not proved' if self.failed else 'Proved'}: {self.claim}"
        if self.method == "search":
            if self.failed:
                return f"Search found {failures} in {self.checked:,} tries"
            return f"None found in {self.checked:,} tries; search guarantees nothing"
        if not self.complete:
            return f"Partial pass: {failures} in {self.checked:,} of {self.domain:,} inputs"
        if self.failed:
            return f"Not right: {failures} in all {self.checked:,} inputs"
        if self.disputed:
            return (
                f"Right on all {self.checked:,} inputs in float64, but wrong on "
                f"{self.disputed:,} of them in float32"
            )
        return f"Verified: right on all {self.checked:,} inputs"

    @property
    def details(self) -> list[str]:
        lines = [f"Outputs covered: {', '.join(self.covers)}."] if self.covers else []
        if self.proof:
            lines += self._of_bounds(self.proof)
        elif self.min_margin is not None:
            lines.append(f"Smallest margin: {self.min_margin:.4g}.")
        if self.disputed:
            lines.append(
                f"Rounding decides {counted(self.disputed, 'input')}. The counts are those of "
                "float64, and the model in float32 comes out the other way on these."
            )
        for flaw, count in self.flaws.items():
            if count:
                lines.append(f"Right answers with a {flaw}, which are not failures: {count:,}.")
        if self.rate:
            lines.append(str(self.rate))
        return lines + self.notes

    def _of_bounds(self, proof: Proof) -> list[str]:
        if self.complete and not self.failed:
            if self.min_margin is None:
                return []
            return [f"No margin is below {rounded_down(self.min_margin)}, however float32 rounds."]
        lines = [f"Bounds cover {at_least(proof.bounded)} of all the outputs of all inputs."]
        if self.complete:
            return [*lines, "The rest were run on the ordinary model."]
        if self.failed:
            found = counted(self.failures, "failure")
            return [f"It found {found} and stopped, so there may be many more.", *lines]
        if proof.unfinished:
            return [*lines, "Time ran out. Allow more with --method proof --seconds N."]
        near = counted(proof.listed, "other output")
        return [*lines, f"The model gets the {near} right, but by less than rounding might undo."]

    def __str__(self) -> str:
        lines = [f"{self.headline} ({self.seconds:.1f} s).", *self.details]
        if self.conditions:
            lines.append(f"{self.conditions.summary}:")
            lines += [f"  {condition}" for condition in self.conditions.lines]
        if worst := self.counterexamples[:_PRINTED] or self.closest[:3]:
            lines.append("Worst failures:" if self.failed else "Closest calls:")
            lines += [f"  {example}" for example in worst]
        return "\n".join(lines)
