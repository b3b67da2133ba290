"""The parts about which patching and ablation disagree."""

from dataclasses import dataclass

from pellucid.analysis.ablation import Ablation
from pellucid.analysis.patching import Patching
from pellucid.core.results import percent
from pellucid.report import Prose, Section

_LARGE, _SMALL = 0.25, 0.05
_MOST_NAMED = 4


@dataclass(frozen=True)
class Dispute:
    part: str
    won_back: float
    """The share of the pairs' difference that patching it wins back."""
    lost: float
    """The share of the model's right answers that go when it is ablated."""


def measure(patched: Patching, ablated: Ablation) -> list[Dispute]:
    """The parts that matter much by one measure and hardly by the other, widest gap first.

    Args:
        patched: What `patching.measure` gave.
        ablated: What `ablation.measure` gave for the same run.
    """
    if patched.clean_lead <= 0 or patched.corrupted_lead >= 0 or ablated.accuracy < 0.5:
        return []  # Shares of a behaviour that the model lacks mean nothing.
    gap, disputes = patched.clean_lead - patched.corrupted_lead, []
    for part, effect in patched.effects.items():
        shares = abs(effect) / gap, max(0, 1 - ablated.without[part] / ablated.accuracy)
        if min(shares) < _SMALL and max(shares) > _LARGE:
            disputes.append(Dispute(part, *shares))
    return sorted(disputes, key=lambda dispute: -abs(dispute.won_back - dispute.lost))


def section(disputes: list[Dispute]) -> Section:
    paragraphs = []
    if needed := [dispute for dispute in disputes if dispute.lost > dispute.won_back]:
        paragraphs.append(
            f"Ablation needs what patching hardly sees: {_listed(needed)}. Such a part may "
            "carry something that is the same in both inputs of a pair, or it may win nothing "
            "back until another part is patched with it."
        )
    if spare := [dispute for dispute in disputes if dispute.lost <= dispute.won_back]:
        paragraphs.append(
            f"Patching sees what ablation can spare: {_listed(spare)}. Such a part carries the "
            "difference, but others carry enough of it to keep the answer."
        )
    return Section("Where patching and ablation disagree", [Prose("\n\n".join(paragraphs))])


def _listed(disputes: list[Dispute]) -> str:
    named = [
        f"**{dispute.part}** wins back {percent(dispute.won_back)} of the difference, and "
        f"without it {percent(dispute.lost)} of the right answers go"
        for dispute in disputes[:_MOST_NAMED]
    ]
    if others := disputes[_MOST_NAMED:]:
        named.append(f"and likewise {', '.join(dispute.part for dispute in others)}")
    return "; ".join(named)
