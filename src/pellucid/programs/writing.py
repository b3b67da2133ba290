"""From a draft's terms to a program's lines, with names and comments."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import count

from pellucid.programs.naming import Names, describe_head, describe_variable, head_word
from pellucid.programs.program import Expression, Holds, Line, Program
from pellucid.programs.terms import (
    INPUTS,
    Draft,
    Site,
    Step,
    Term,
    depth,
    heads_of,
    live_sites,
    origin,
    size,
    table_of,
    variables_of,
)
from pellucid.programs.vocabulary import Vocabulary

_FIGURES = 3
_KINDS: dict[str, Holds] = {"token": "token", "position": "position"}
_KINDS |= {"plus": "number", "count": "number", "here": "amount", "threshold": "amount"}


def write(draft: Draft, vocabulary: Vocabulary, names: Names) -> Program:
    """The program that a draft stands for, with its weights rounded to three figures."""
    writer = _Writer(vocabulary, names)
    *heads, last = live_sites(draft, vocabulary.last)
    variables = [x for site in (*heads, last) for term in draft[site] for x in variables_of(term)]
    for head in heads:
        writer.add_head(head, draft[head])
        for variable in dict.fromkeys(variables):
            if variable.name == "gather" and variable.args[0] == head:
                writer.expression(variable)
    writer.add_answer(draft[last])
    constants = dict(sorted(writer.constants.items(), key=lambda pair: pair[1]))
    return Program(outputs=size(vocabulary.output), constants=constants, lines=writer.lines)


class _Writer:
    def __init__(self, vocabulary: Vocabulary, names: Names) -> None:
        self.vocabulary = vocabulary
        self.names = names
        self.lines: list[Line] = []
        self.constants: dict[str, int] = {}
        self.named: dict[Step | Site, str] = {}

    def add_head(self, head: Site, terms: Mapping[Term, float]) -> None:
        score = [self.total(terms)] if terms else []
        word = head_word(terms)
        if f"to_{word}" in self.named.values():
            word += f"_{head[0]}_{head[1]}"
        comment = describe_head(head, terms, self.named, self.names)
        value = ["select", *head, *score]
        self.named[head] = self._add(f"to_{word}", value, "attention", comment, head)

    def add_answer(self, terms: Mapping[Term, float]) -> None:
        """A line for what each variable adds to the outputs' scores, and one that chooses."""
        groups: dict[Step, dict[Term, float]] = defaultdict(dict)
        for term, weight in terms.items():
            groups[max(variables_of(term), key=depth, default=self.vocabulary.token)][term] = weight
        if not any(term.gates or term.key.is_relation for term in terms):
            # Scores that are the same at every position must still be given for each.
            constant = Term((Step("mean", (self.vocabulary.token,)),), self._any_output)
            groups[self.vocabulary.token][constant] = 0
        route = "the MLPs and the unembedding" if self.vocabulary.has_mlps else "the unembedding"
        parts = []
        for variable, own in sorted(groups.items(), key=lambda pair: self._place(pair[0])):
            heads = [head for term in own for head in heads_of(term)]
            if heads:
                name = self.expression(variable)
                comment = f"What {name} adds to each output's score, through {route}."
            else:
                name = "input"
                comment = f"What the position and its own token add, through {route}."
            parts.append(self._add(f"from_{name}", self.total(own), "scores", comment))
        value = ["choose", _joined("+", parts)]
        self._add("answer", value, "answer", "The output with the highest score.")

    @property
    def _any_output(self) -> Step:
        return Step("is_", (self.vocabulary.output, 0))

    def _place(self, variable: Step) -> int:
        names = [line.name for line in self.lines]
        return names.index(self.named[variable]) if variable in self.named else len(names)

    def total(self, terms: Mapping[Term, float]) -> Expression:
        """A sum of terms. Those that differ only in the values that they test make one table."""
        tables: dict[tuple[tuple[Step, ...], Step | None, Step], dict[Term, float]] = {}
        for term, weight in terms.items():
            tables.setdefault(table_of(term), {})[term] = _rounded(weight)
        named, tabled = [], []
        for (shared, row, column), own in tables.items():
            if len(own) == 1:
                named.append(self._product(*next(iter(own.items()))))
            else:
                factors = [*map(self.expression, shared), *self._table(row, column, own)]
                tabled.append(_joined("*", factors))
        return _joined("+", [*named, *tabled])

    def _product(self, term: Term, weight: float) -> Expression:
        gates = [self.expression(gate) for gate in term.gates]
        if term.key.name == "mean" and term.key.operands[0].name != "output":
            extreme = "largest" if weight > 0 else "smallest"
            return ["*", abs(weight), *gates, [extreme, self.expression(term.key.operands[0])]]
        return ["*", weight, *gates, self._key(term.key)]

    def _table(
        self, row: Step | None, column: Step, terms: Mapping[Term, float]
    ) -> list[Expression]:
        """The factors that give these terms' weights, by the values that they test for."""
        first = next(iter(terms))
        rows = {term: str(term.gates[-1].args[1]) if row else "" for term in terms}
        if row and (first.key.name != "is_" or len({term.key for term in terms}) == 1):
            by_row = {rows[term]: weight for term, weight in terms.items()}
            return [["table", self.expression(row), by_row], self._key(first.key)]
        cells: dict[str, dict[str, float]] = defaultdict(dict)
        for term, weight in terms.items():
            cells[rows[term]][str(term.key.args[1])] = weight
        keys = self.expression(column)
        if len(cells) == 1:
            gate = [self.expression(first.gates[-1])] if row else []
            return [*gate, ["key", ["table", keys, cells[rows[first]]]]]
        assert row is not None
        if column.name in INPUTS and all(list(own) == [x] for x, own in cells.items()):
            diagonal = {x: own[x] for x, own in cells.items()}
            return [["same", self.expression(row), keys], ["key", ["table", keys, diagonal]]]
        return [["pairs", self.expression(row), keys, dict(cells)]]

    def _key(self, key: Step) -> Expression:
        if key.name == "offset" and key.args == (self.vocabulary.position,) * 2 + (-1,):
            return ["previous", "position"]
        return self.expression(key) if key.is_relation else ["key", self.expression(key)]

    def expression(self, node: Step) -> Expression:
        """A variable gets a line of its own when it is first needed."""
        if node.name in INPUTS:
            return node.name
        if node in self.named:
            return self.named[node]
        if node.name == "gather":
            value = ["gather", self.named[node.args[0]], self.expression(node.args[1])]
        elif node.name == "is_":
            value = ["is_", self.expression(node.args[0]), self._constant(*node.args)]
        else:
            constants = [] if node.name == "count" else node.constants
            value = [node.name, *map(self.expression, node.operands), *constants]
        if origin(node).name not in _KINDS:
            return value
        name, comment = describe_variable(node, value)
        head = node.args[0] if node.name == "gather" else None
        self.named[node] = self._add(name, value, _KINDS[origin(node).name], comment, head)
        return self.named[node]

    def _constant(self, variable: Step, value: int) -> Expression:
        """A token such as BOS goes by its name."""
        name = self.names.of(variable, value)
        if not (name and re.fullmatch("[A-Z]{2,8}", name)):
            return value
        return name if self.constants.setdefault(name, value) == value else value

    def _add(
        self, name: str, value: Expression, holds: Holds, comment: str, head: Site | None = None
    ) -> str:
        taken = {line.name for line in self.lines}
        name = next(
            x for x in (f"{name}_{n}" if n > 1 else name for n in count(1)) if x not in taken
        )
        label = head and f"{head[0]}.{head[1]}"
        self.lines.append(Line(name=name, value=value, holds=holds, comment=comment, head=label))
        return name


def _joined(operation: str, parts: Sequence[Expression]) -> Expression:
    return parts[0] if len(parts) == 1 else [operation, *parts]


def _rounded(weight: float) -> float:
    rounded = float(f"{weight:.{_FIGURES}g}")
    return int(rounded) if rounded.is_integer() else rounded
