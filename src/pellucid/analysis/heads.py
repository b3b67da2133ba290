"""What each head looks at and what it copies, in words that are tested case by case.

A head may do one job at some positions and idle at others. So it is judged only where patching
its output moves the answer.
"""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from pellucid import interp
from pellucid.analysis import samples, views
from pellucid.analysis.looking import Cases, Rule, rules
from pellucid.core.prompts import PAD
from pellucid.core.results import percent
from pellucid.core.run import Run
from pellucid.core.taps import Cache
from pellucid.interp.parts import Part
from pellucid.report import Block, Prose, Section
from pellucid.tasks.pairs import Pairs

_PAIRS, _FEWEST_PATCHED = 200, 32
_MOST_WORK = 2**36
"""Past this many heads × positions × tokens × weights, patching is estimated from gradients."""
_MOST_HEADS, _MOST_CASES, _FEWEST_CASES = 12, 200, 20
_LEAST_EFFECT = 0.03
"""Of the difference between a pair's two leads."""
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


@dataclass(frozen=True)
class Heads:
    heads: dict[str, Head]
    """Those that matter, by names such as `0.1`."""
    pairs: int

    @property
    def metrics(self) -> dict[str, float]:
        return {"heads_described": sum(head.follows_rule for head in self.heads.values())}


@torch.no_grad()
def measure(run: Run, seed: int = 0) -> Heads | None:
    """Describe the heads of a model. None if it has none, or no two inputs differ in answer.

    Args:
        run: A run with a rule on tokens.
        seed: Fixes the pairs and the controls.
    """
    task, stack = samples.task_of(run), views.stack_of(run)
    parts = [part for part in views.parts_of(run) if part.head is not None]
    if not parts:
        return None
    weights = sum(weight.numel() for weight in stack.blocks.parameters())
    affordable = _MOST_WORK // (len(parts) * task.context**2 * weights)
    is_exact = affordable >= _FEWEST_PATCHED
    count = min(_PAIRS, affordable if is_exact else samples.sample_size(task))
    if not (pairs := task.pairs(count, seed)):
        return None

    effects = _effects(run, pairs, parts, is_exact)
    leading = sorted(parts, key=lambda part: -float(effects[part].sum()))[:_MOST_HEADS]
    generator, heads = torch.Generator().manual_seed(seed), {}
    for part in sorted(leading, key=parts.index):
        cases = _cases(pairs, effects[part], generator)
        if len(cases) >= _FEWEST_CASES:
            head = _Examination(run, part, cases, generator).describe()
            heads[head.name] = head
    return Heads(heads, len(pairs))


def _effects(run: Run, pairs: Pairs, parts: list[Part], is_exact: bool) -> dict[Part, Tensor]:
    """`(pair, position)`: how much each head's output there moves the lead, from 0 to about 1."""
    clean, corrupted = views.leads(run, pairs)
    gap = (clean - corrupted).abs().mean().clamp(min=1e-6)
    sweep = interp.patch if is_exact else interp.attribution_patch
    effects: dict[Part, Tensor] = {}
    for site in dict.fromkeys(part.site for part in parts):
        over = "batch head position"
        leads = sweep(run, pairs.corrupted, site, pairs.metric, source=pairs.clean, over=over)
        moved = (leads.values - corrupted[:, None, None]).abs().nan_to_num(0) / gap
        effects |= {part: moved[:, part.head] for part in parts if part.site == site}
    return effects


def _cases(pairs: Pairs, effects: Tensor, generator: torch.Generator) -> Cases:
    """The places with at least a quarter of the head's effect at its strongest."""
    least = max(_LEAST_EFFECT, float(effects.amax(1).quantile(0.9)) / 4)
    places = (effects >= least).nonzero()
    rows, queries = places[torch.randperm(len(places), generator=generator)[:_MOST_CASES]].T
    tokens = pairs.clean[rows]
    return Cases(tokens.clamp(min=0), queries, (tokens != PAD).sum(1) - 1)


class _Examination:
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
        if (changed := new != old).sum() < _FEWEST_CASES:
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
        if (changed & is_output).sum() < _FEWEST_CASES:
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


def section(found: Heads) -> Section:
    title = "What each head does"
    if not found.heads:
        words = (
            f"Nothing was found. On {found.pairs:,} pairs of inputs, no head's output at any one "
            "position moves the answer often enough to be described."
        )
        return Section(title, [Prose(words)])
    opening = (
        "A **case** is an input and a position at which patching the head's output moves the "
        f"answer, among {found.pairs:,} pairs. Positions count from 0. Each description is "
        "checked in every case, and then by changing the model. At other positions, which do not "
        "move the answer, a head may look anywhere."
    )
    blocks: list[Block] = [Prose("\n\n".join([opening, *map(_paragraph, found.heads.values())]))]
    return Section(title, blocks)


def _paragraph(head: Head) -> str:
    title, looks, forced = f"**{head.title.capitalize()}**", head.looks, head.forced
    counted = (
        f"in {percent(looks.share)} of {head.cases} cases, where chance gives "
        f"{percent(looks.control)}"
    )
    tested = (
        f"When it is made to look only there, {percent(forced.share)} of the model's outputs "
        f"stay, beside {percent(forced.control)} when it is made to look elsewhere."
    )
    if head.follows_rule:
        words = f"{title} looks at {head.words} {counted}. {tested}"
    else:
        words = f"{title} follows none of the rules that were tried."
        if looks.share > max(0.5, looks.control):
            words += f" The nearest is that it looks at {head.words}, which holds {counted}."
        if looks.stands:
            words += f" {tested}"
    if head.writes and head.writes.stands:
        words += (
            " It **copies** the token that it looks at to the logits: shown another there, it "
            f"raises that one's most {_beside_a_guess(head.writes)}."
        )
    elif head.carries and head.carries.stands:
        words += (
            " It **passes on** the token that it looks at: shown another there, its output tells "
            f"which {_beside_a_guess(head.carries)}."
        )
    return words


def _beside_a_guess(claim: Claim) -> str:
    return f"{percent(claim.share)} of the time, where one guess gets {percent(claim.control)}"
