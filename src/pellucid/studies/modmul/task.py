"""What every recipe's task shares: scoring and answering whole multiplications."""

from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path

import gmpy2

from pellucid.core.errors import InputError
from pellucid.core.results import Evaluation, Prediction, counted
from pellucid.core.task import Model, Task
from pellucid.studies.modmul import challenge, reading
from pellucid.studies.modmul.challenge import Problem


class ModmulTask(Task):
    max_bits = reading.MAX_BITS
    """The widest modulus that the model takes."""
    caveat = ""
    """What must be said beside any score."""

    @abstractmethod
    def multiply(self, model: Model, problems: Sequence[Problem]) -> list[int]:
        """The model's answers, for moduli of up to `max_bits`."""

    def score(self, model: Model, problems: Sequence[Problem]) -> dict[str, float]:
        """The challenge's metrics. A modulus that is too wide for the model counts as wrong."""
        taken = [problem for problem in problems if problem.p.bit_length() <= self.max_bits]
        answers = dict(zip(taken, self.multiply(model, taken), strict=True)) if taken else {}
        return challenge.score(problems, [answers.get(problem) for problem in problems])

    tiers = 10
    """The highest tier that `eval` generates unless it is told."""

    def evaluate(
        self,
        model: Model,
        data: Path | None = None,
        *,
        seed: str | int | None = None,
        tiers: int | None = None,
    ) -> Evaluation:
        if data is not None and (seed, tiers) != (None, None):
            raise InputError(
                "--seed and --tiers generate problems and --data reads them; give only one"
            )
        if not 1 <= (tiers := self.tiers if tiers is None else tiers) <= 10:
            raise InputError(f"--tiers is the highest tier to score, from 1 to 10, not {tiers}")
        if data is not None:
            problems, source = reading.read_problems(data), data.resolve().name
        else:
            key = challenge.PUBLIC_SEED if seed is None else str(seed)
            chosen = [tier for tier in challenge.TIERS if tier <= tiers]
            problems = [p for tier in chosen for p in challenge.generate(tier, key)]
            source = f"tiers 1 to {tiers}, generated from the seed {key}"
        if wide := sum(problem.p.bit_length() > self.max_bits for problem in problems):
            source += f"; {wide:,} count as wrong for a modulus of over {self.max_bits:,} bits"
        absent = challenge.TIERS.keys() - {problem.tier for problem in problems}
        if 0 < len(absent) < len(challenge.TIERS):
            source += f"; overall_accuracy counts 0 for {counted(len(absent), 'absent tier')}"
        if self.caveat:
            source += f"; {self.caveat}"
        return Evaluation.of(len(problems), source, self.score(model, problems))

    def parse(self, words: Sequence[str]) -> Problem:
        problem = reading.parse_words(words)
        if problem.p.bit_length() > self.max_bits:
            raise InputError(
                f"p has {problem.p.bit_length():,} bits and this model takes {self.max_bits:,}; "
                "give a smaller modulus, or use zoo:modmul"
            )
        return problem

    def predict(self, model: Model, words: Sequence[str]) -> Prediction:
        """The output is a decimal string, which JSON readers neither round nor refuse."""
        problem = self.parse(words)
        (answer,) = self.multiply(model, [problem])
        return Prediction(output=decimal(answer), expected=decimal(problem.answer))


def decimal(number: int) -> str:
    """`str(number)`, without Python's limit on its length."""
    return gmpy2.digits(number)
