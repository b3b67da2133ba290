"""Claims about one head, and the experiments that test them."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from pellucid import interp
from pellucid.analysis import samples, views
from pellucid.analysis.head_rules import Cases, Rule, rules
from pellucid.core.run import Run
from pellucid.core.taps import Cache
from pellucid.interp.parts import Part

FEWEST_CASES = 20
_CONVINCING, _ABOVE_CHANCE = 0.8, 0.2


@dataclass(frozen=True)
class Claim:
    share: float
    """Of the cases, how many bear it out."""
    control: float

    @property
    def stands(self) -> bool:
        return self.share >= _CONVINCING and self.share - self.control >= _ABOVE_CHANCE


@dataclass(frozen=True)
class Head:
    name: str
    cases: int
    rule: str
    """The name of the rule that fits best, whether or not it fits well."""
    words: str
    looks: Claim
    """It looks where the rule says. The control is a head that looks at one random position."""
    forced: Claim
    """Made to look only there, the model keeps its output. The control makes it look elsewhere."""
    writes: Claim | None = None
    """Shown another token there, it raises that one's logit most. The control guesses one token."""
    carries: Claim | None = None
    """Shown another token there, its output tells which. The control is the same."""

    @property
    def follows_rule(self) -> bool:
        return self.looks.stands and self.forced.share >= _CONVINCING

    @property
    def copies(self) -> bool:
        return self.writes is not None and self.writes.stands

    @property
    def role(self) -> str:
        """A word or two, or nothing if no rule passed its tests."""
        if not self.follows_rule:
            return ""
        return "induction" if self.rule == "after a match" and self.copies else self.rule

    @property
    def title(self) -> str:
        kinds = {"induction": "induction head", "previous token": "previous-token head"}
        return f"{kinds.get(self.role, 'head')} {self.name}"


class Examination:
    """The tests of one head."""

    def __init__(self, run: Run, part: Part, cases: Cases, generator: torch.Generator) -> None:
        self.task, self.stack = samples.task_of(run), views.stack_of(run)
        self.part, self.cases, self.generator = part, cases, generator
        self.at = part.site.removesuffix("z")
        self.final = f"blocks.{len(self.stack.blocks) - 1}.resid_post"
        seen = Cache(self.at + "pattern", self.at + "v", self.final)
        self.outputs = self.stack(cases.tokens, tap=seen)[cases.rows, cases.ends].argmax(-1)
        self.seen = seen.values
        self.looks = self.seen[self.at + "pattern"][cases.rows, part.head, cases.queries]

    def describe(self) -> Head:
        """By the first rule that passes, or else the one that comes nearest."""
        tried = [(rule, self._looks(rule)) for rule in self._rules()]
        nearest = max(tried, key=lambda each: each[1].share - each[1].control)
        for rule, looks in [*(each for each in tried if each[1].stands), nearest]:
            name = self.part.name.removeprefix("head ")
            head = Head(name, len(self.cases), rule.name, rule.words, looks, self._forced(rule))
            if head.follows_rule:
                break
        writes, carries = self._copying()
        return replace(head, writes=writes, carries=carries)

    def _rules(self) -> list[Rule]:
        patterns = self.seen[self.at + "pattern"][:, self.part.head]
        return list(rules(self.cases, self.task.vocabulary, patterns))

    def _looks(self, rule: Rule) -> Claim:
        return Claim(_share(rule.holds(self.looks)), _share(rule.holds(self._one_of(None))))

    def _forced(self, rule: Rule) -> Claim:
        """Where the rule picks nothing, the head is left as it is."""
        there = rule.pattern.to(self.looks).where(rule.keys.any(1, keepdim=True), self.looks)
        return Claim(self._kept_with(there), self._kept_with(self._one_of(~rule.keys)))

    def _one_of(self, favoured: Tensor | None) -> Tensor:
        """Attention on one random position in sight, which is a favoured one if any is."""
        lots = torch.rand(self.looks.shape, generator=self.generator)
        lots = lots if favoured is None else lots + favoured
        return F.one_hot(lots.where(self.cases.visible, -1).argmax(1), lots.shape[1]).to(lots)

    def _kept_with(self, looks: Tensor) -> float:
        cases, pattern = self.cases, self.seen[self.at + "pattern"].clone()
        pattern[cases.rows, self.part.head, cases.queries] = looks.to(pattern)
        logits = interp.replace(self.stack, self.at + "pattern", pattern)(cases.tokens)
        return _share(logits[cases.rows, cases.ends].argmax(-1) == self.outputs)

    def _copying(self) -> tuple[Claim | None, Claim | None]:
        """Put another case's token where the head looks most, and hold its attention still."""
        cases, keys = self.cases, self.looks.argmax(1)
        old = cases.tokens[cases.rows, keys]
        new = old[torch.randperm(len(cases), generator=self.generator)]
        if (changed := new != old).sum() < FEWEST_CASES:
            return None, None
        swapped = Cache(self.at + "v")
        self.stack(cases.tokens.scatter(1, keys[:, None], new[:, None]), tap=swapped)
        before, after = (self._values(x[self.at + "v"]) for x in (self.seen, swapped.values))
        moved = torch.einsum("cp,cpd->cd", self.looks, after - before)  # (case, d_head)
        guess = float(new[changed].bincount().max() / changed.sum())

        # The change should point from the old token's usual value to the new one's.
        usual = self._usual_values(before)  # (token, d_head)
        distances = torch.cdist(usual[old] + moved / self.looks.amax(1, keepdim=True), usual)
        carries = Claim(_share((distances.nan_to_num(torch.inf).argmin(1) == new)[changed]), guess)

        is_output = cases.queries == cases.ends
        if (changed & is_output).sum() < FEWEST_CASES:
            return None, carries
        stream = self.seen[self.final][cases.rows, cases.ends]
        written = self.part.write(self.stack, moved[:, None].expand(-1, self._heads, -1))
        raised = (self.stack.read_out(stream + written) - self.stack.read_out(stream)).argmax(1)
        same = [
            self.task.vocabulary[token] == self.task.output_vocabulary[output]
            for token, output in zip(new.tolist(), raised.tolist(), strict=True)
        ]
        return Claim(_share(torch.tensor(same)[changed & is_output]), guess), carries

    @property
    def _heads(self) -> int:
        return self.seen[self.at + "pattern"].shape[1]

    def _values(self, all_heads: Tensor) -> Tensor:
        """`(case, position, d_head)`. Heads may share their values."""
        return all_heads[:, :, (self.part.head or 0) * all_heads.shape[2] // self._heads]

    def _usual_values(self, values: Tensor) -> Tensor:
        """Each token's mean value where the head looks most, and NaN for those never there."""
        rows, keys = self.cases.rows, self.looks.argmax(1)
        tokens = F.one_hot(self.cases.tokens[rows, keys], len(self.task.vocabulary)).to(values)
        return tokens.T @ values[rows, keys] / tokens.sum(0)[:, None]


def _share(hits: Tensor) -> float:
    return float(hits.double().mean())
