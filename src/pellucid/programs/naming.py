"""Names and comments for a program's lines, read from the terms that were fitted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from pellucid.programs.program import Expression
from pellucid.programs.terms import Site, Step, Term, origin, reach, tested

_DECISIVE = 2.0
"""A term is put into words if it can add this much to a score."""
_MOST_CLAUSES = 4
_RELATIONS = {
    "same": ("matching", "is the same as"),
    "above": ("higher", "is above"),
    "below": ("lower", "is below"),
    "smallest_above": ("next_up", "is just above"),
    "largest_below": ("next_down", "is just below"),
    "nearest": ("nearest", "is near"),
    "mirror": ("mirrored", "is {} less"),
    "offset": ("shifted", "is {:+d} from"),
}
"""For each, a word for a head that seeks it, and how to say that it holds."""


@dataclass(frozen=True)
class Names:
    """What the task calls its tokens and its outputs."""

    tokens: Sequence[str]
    outputs: Sequence[str]

    def of(self, variable: Step, value: int) -> str | None:
        kind = origin(variable).name
        return {"token": self.tokens, "output": self.outputs}.get(kind, [None] * (value + 1))[value]

    def legend(self) -> list[str]:
        """Paragraphs that say what each number stands for."""
        if list(self.tokens) == list(self.outputs):
            return [f"Tokens and outputs: {_listed(self.tokens)}."]
        return [f"Tokens: {_listed(self.tokens)}.", f"Outputs: {_listed(self.outputs)}."]


def _listed(names: Sequence[str]) -> str:
    parts = []
    for is_itself, group in groupby(enumerate(names), lambda pair: str(pair[0]) == pair[1]):
        own = list(group)
        if is_itself and own[1:]:
            parts.append(f"{own[0][0]} to {own[-1][0]} are those numbers")
        else:
            parts += [f"{number} is {name!r}" for number, name in own]
    return ", ".join(parts)


def _strongest(terms: Mapping[Term, float]) -> list[tuple[Term, float]]:
    strengths = {term: round(abs(weight) * reach(term), 2) for term, weight in terms.items()}
    ranked = sorted(terms, key=lambda term: -strengths[term])
    return [(term, terms[term]) for term in ranked if strengths[term] >= _DECISIVE]


def head_word(terms: Mapping[Term, float]) -> str:
    """What a head seeks, by its strongest term that is more than a choice of places."""
    for term, weight in (strongest := _strongest(terms)):
        if _is_previous(term.key) and weight > 0:
            return "previous"
        if term.key.name == "mean":
            is_place = tested(term.key).name == "position"
            words = ("latest", "earliest") if is_place else ("largest", "smallest")
            return words[weight < 0]
        if term.key.name in _RELATIONS and weight > 0:
            return _RELATIONS[term.key.name][0]
    if any(weight > 0 for _, weight in strongest):
        return "favoured"
    return "rest" if strongest else "all"


def describe_head(
    head: Site, terms: Mapping[Term, float], named: Mapping[Step | Site, str], names: Names
) -> str:
    """Its strongest terms in words, gathered by the positions that they apply at."""
    clauses: dict[tuple[Step, ...], dict[str, list[str]]] = {}
    for term, weight in _strongest(terms)[:_MOST_CLAUSES]:
        by_verb = clauses.setdefault(term.gates, {"seeks": [], "avoids": []})
        by_verb["seeks" if weight > 0 else "avoids"].append(_in_words(term.key, named, names))
    subject = f"head {head[0]}.{head[1]}"
    sentences = [] if clauses else [f"{subject} looks about equally at every position so far."]
    for gates in sorted(clauses, key=len):
        conditions = " and ".join(_in_words(gate, named, names) for gate in gates)
        when = f"if its own {conditions}, " if gates else ""
        deeds = [f"{x} places where {' or '.join(own)}" for x, own in clauses[gates].items() if own]
        sentences.append(f"{when}{'it' if sentences else subject} {', and '.join(deeds)}.")
    return " ".join(sentence[0].upper() + sentence[1:] for sentence in sentences)


def _in_words(node: Step, named: Mapping[Step | Site, str], names: Names) -> str:
    """What it is for a test or a relation to hold."""

    def name(variable: Step) -> str:
        return named.get(variable, variable.name)

    if _is_previous(node):
        return "position is the one before its own"
    if node.is_relation:
        verb = _RELATIONS[node.name][1].format(*node.constants)
        return f"{name(node.args[1])} {verb} its own {name(node.args[0])}"
    variable = tested(node)
    match node.name:
        case "is_":
            label = names.of(variable, node.args[1])
            quality = str(node.args[1]) if label is None else repr(label)
        case "over":
            quality = f"over {node.args[1]}"
        case "every":
            firsts = (str(node.args[2] + n * node.args[1]) for n in range(3))
            quality = f"({', '.join(firsts)}, ...)"
        case _:
            quality = "high"
    return f"{name(variable)} is {quality}"


def describe_variable(variable: Step, value: Expression) -> tuple[str, str]:
    """A name and a comment for the line that computes a variable by this expression."""
    first = value[1]
    match variable.name:
        case "gather":
            layer, head = variable.args[0]
            name = f"{first.removeprefix('to_')}_{value[2]}"
            return name, f"Head {layer}.{head} brings back the {value[2]} from where it looks."
        case "plus":
            return "total", f"An MLP multiplies waves of {first} and {value[2]}, which adds them."
        case "here":
            relation, own, other = first
            verb = _RELATIONS[relation][1]
            return f"is_{_RELATIONS[relation][0]}", f"An MLP tells whether {other} {verb} {own}."
        case "count":
            return "how_many", "An MLP turns a share of the positions so far into their count."
    return "excess", f"An MLP passes on only how far an amount is above {value[2]}."


def _is_previous(node: Step) -> bool:
    is_of_places = all(operand.name == "position" for operand in node.operands)
    return node.name == "offset" and is_of_places and node.args[2] == -1
