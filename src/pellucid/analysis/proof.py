"""What a proof by bounds showed, what it rests on, and where the model comes closest to failing."""

import numpy as np

from pellucid.core.results import at_least, large, rounded_down
from pellucid.core.run import Run
from pellucid.core.verdict import Proof, Spot, Verdict
from pellucid.report import Block, Heatmap, Prose, Row, Section
from pellucid.verification import known_verdict


def measure(run: Run) -> Verdict | None:
    """The proof that `verify` stored for `run`, if it still holds. It never makes a new one."""
    verdict = known_verdict(run)
    return verdict if verdict.proof else None


def section(verdict: Verdict) -> Section:
    """The report's section on a verdict that `measure` gave."""
    assert verdict.proof is not None
    proof, is_proved = verdict.proof, verdict.complete and not verdict.failed
    blocks: list[Block] = [Prose("\n\n".join([_outcome(verdict, proof), _method(proof)]))]
    if not verdict.failed:
        blocks.append(Prose(_assumptions(proof)))
    if thinnest := _thinnest(proof.spots):
        blocks += [Prose(thinnest), Row(_maps(proof.spots, is_proved))]
    return Section("What was proved" if is_proved else "How far a proof got", blocks)


def _outcome(verdict: Verdict, proof: Proof) -> str:
    inputs = f"{large(verdict.domain or 0)} inputs"
    margin = "A **margin** is how far the right token's logit leads that of every other token."
    if verdict.failed:
        return (
            f"The model is **not** right on all {inputs}. The search for a proof turned up "
            f"inputs that it gets wrong, and each was confirmed by running the model. {margin} "
            f"Bounds show a positive margin for {at_least(proof.bounded)} of all outputs."
        )
    if not verdict.complete:
        return (
            f"It is **not known** whether the model is right on all {inputs}. {margin} Bounds "
            f"show a positive margin for {at_least(proof.bounded)} of all outputs. For the rest "
            "there is neither a bound nor a failure."
        )
    floor = (
        "" if verdict.min_margin is None else f" None is below {rounded_down(verdict.min_margin)}."
    )
    return (
        f"The model is right on **every one of the {inputs}**, though they were never listed. "
        f"{margin} Every margin is positive.{floor}"
    )


def _method(proof: Proof) -> str:
    return (
        "An **output** is one token that the model must give. A **case** is all the inputs that "
        "have the same right token at one output, and the same token just before it. Within a "
        "case, attention gives a weighted mean of fixed vectors. The task's **automaton**, which "
        "is its rule in small steps, lets that mean's extremes be found without trying each input. "
        "The rest of the model is then bounded for everything between those extremes, and a set "
        f"of inputs is cut up where that bound is too loose. This took {proof.regions:,} bounds, "
        f"for {proof.cases:,} cases."
    )


def _assumptions(proof: Proof) -> str:
    return (
        f"The bounds rest on three things. First, the rule. {proof.rule} Second, the arithmetic. "
        "The model runs in float32, whose rounding the bounds allow for at its worst, in any order "
        "of adding; PyTorch's exponential, activations and norms are taken to be as accurate as "
        "Pellucid's tests find them. Third, that Pellucid's prover has no fault. Nothing is said "
        "of inputs outside the task, such as longer ones."
    )


def _thinnest(spots: list[Spot]) -> str:
    seen = [spot for spot in spots if spot.margin is not None]
    if not seen:
        return ""
    spot = min(seen, key=lambda spot: spot.margin or 0.0)
    return (
        f"The bounds point to the hardest inputs, and the model was run on those. Its margin was "
        f"**thinnest at output {spot.output + 1}, where the right token is `{spot.answer}`**: "
        f"{spot.margin:.3g}."
    )


def _maps(spots: list[Spot], is_proved: bool) -> list[Block]:
    rows = sorted({spot.output for spot in spots})
    columns = sorted({spot.answer for spot in spots}, key=lambda label: (len(label), label))
    margins, shares = np.full((2, len(rows), len(columns)), np.nan)
    for spot in spots:
        cell = rows.index(spot.output), columns.index(spot.answer)
        margins[cell], shares[cell] = spot.margin, spot.open

    def heatmap(values: np.ndarray, shades: np.ndarray, title: str, caption: str) -> Heatmap:
        return Heatmap(
            values,
            [str(row + 1) for row in rows],
            columns,
            shades=shades,
            title=title,
            caption=caption,
            y_label="output",
            x_label="right token",
        )

    gaps = np.nanmax(margins) - margins
    closeness = 0.1 + 0.9 * gaps / (np.nanmax(gaps) or 1)
    caption = "The lowest margin that was met in each. Stronger is closer to failing."
    maps: list[Block] = [
        heatmap(margins, np.where(margins <= 0, -1, closeness), "Thinnest margins", caption)
    ]
    if not is_proved:
        caption = "The share of each one's inputs that no bound covers. Blank was not reached."
        shades = np.where(shares > 0, 0.3 + 0.7 * shares, shares)
        maps.append(heatmap(shares, -shades, "Still open", caption))
    return maps
