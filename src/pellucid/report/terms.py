"""The words that a student may not know, each defined where a report first uses it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from pellucid.report.blocks import Banner, Figures, Opening, Prose, Section, Table
from pellucid.report.drawing import Drawn
from pellucid.report.page import Block


class Term(NamedTuple):
    name: str
    meaning: str
    spelled: str = ""
    """A regular expression for its uses. The default is the name, or its plural."""

    def is_in(self, text: str) -> bool:
        plain = rf"(?i:{re.escape(self.name)}s?)" if self.name.islower() else re.escape(self.name)
        return re.search(rf"\b(?:{self.spelled or plain})\b", text) is not None


TERMS = (
    Term("token", "One symbol that the model reads or writes, such as a digit or a move."),
    Term(
        "transformer",
        "A neural network in which each position gathers information from others by attention.",
    ),
    Term(
        "Mamba",
        "A neural network that reads from left to right and carries a running summary, in place "
        "of attention. A Jamba mixes such layers with attention.",
        "Mamba|Jamba",
    ),
    Term(
        "attention",
        "The shares, adding up to one, in which a position takes information from others.",
    ),
    Term(
        "head",
        "One part of an attention layer. At each position it chooses which positions to look at, "
        "and copies information from them.",
    ),
    Term(
        "head 0.1",
        "A head's name is its layer, a dot and its number, both counted from 0. So 0.1 is the "
        "second head of the first layer.",
        r"[Hh]eads? \d+\.\d+",
    ),
    Term("MLP", "The part of a layer that works on each position alone.", "MLPs?|mlp"),
    Term("ssm", "The part of a Mamba layer, or of a like one, that carries the running summary."),
    Term(
        "embedding",
        "The list of numbers that stands for a token (`embed`) or for its position (`pos_embed`) "
        "as it enters the model.",
        "[Ee]mbeddings?|embed|pos_embed",
    ),
    Term(
        "residual stream",
        "The list of numbers that each position carries through the model. Every part reads it "
        "and adds to it.",
        "stream",
    ),
    Term("activations", "The numbers inside the model while it works on one input."),
    Term("logit", "The model's score for one possible output. The highest is its answer."),
    Term(
        "logit lens",
        "The logits that the model would give if it stopped after an earlier layer.",
        "lens",
    ),
    Term(
        "margin",
        "How far the right output's score is above the best wrong one's. Below zero, the model "
        "is wrong.",
    ),
    Term(
        "query and key",
        "In attention, the query is the position that looks, and a key is a position that it "
        "may look at.",
        "[Qq]uer(?:y|ies)",
    ),
    Term("QK", "Query and key: the weights of a head that decide where it looks."),
    Term("OV", "Output and value: the weights of a head that decide what it copies from there."),
    Term("circuit", "A few of a model's parts, which are enough for the job.", "[Cc]ircuit"),
    Term(
        "ablate",
        "To switch a part off, by replacing its output with its average or with zero.",
        "[Aa]blat(?:e|ed|ing|ion)",
    ),
    Term(
        "patching",
        "Running one input with some of the model's inner numbers taken from another, to see what "
        "those numbers carry.",
        "[Pp]atch(?:ed|ing)",
    ),
    Term(
        "probe",
        "A small classifier that is fitted afterwards, to read a fact from the numbers inside "
        "the model. A linear one only takes weighted sums of them.",
    ),
    Term("loss", "The measure of error that training makes smaller.", "[Tt]raining loss|loss of"),
    Term("BOS", "A marker token at the beginning of every input."),
    Term("SEP", "A marker token that separates one piece of the input from the next."),
    Term("ANS", "A marker token that ends the input. The model starts its answer there."),
    Term("EOS", "A marker token that the model writes when its answer is finished."),
)


@dataclass(repr=False)
class Definitions(Block):
    terms: Sequence[Term]
    template = "definitions.html"


def with_definitions(blocks: Sequence[Block], terms: Sequence[Term]) -> list[Block]:
    """The same blocks, each followed by the definitions of the terms that it is first to use.

    Args:
        blocks: A report's blocks, in the order in which they are read.
        terms: What to define. Of two with one name, the later is used.
    """
    waiting = {term.name: term for term in terms}

    def first_used(text: str) -> list[Term]:
        used = [waiting.pop(term.name) for term in list(waiting.values()) if term.is_in(text)]
        # Prose that puts a term in bold is defining it.
        new = [term for term in used if f"**{term.name.lower()}**" not in text.lower()]
        return new and new + first_used("\n".join(term.meaning for term in new))

    def defining(blocks: Sequence[Block], heading: str = "") -> Iterator[Block]:
        for block in blocks:
            if isinstance(block, Section):
                yield replace(block, blocks=list(defining(block.blocks, block.title)))
                continue
            yield block
            if new := first_used("\n".join([heading, *_words(block)])):
                yield Definitions(new)

    return list(defining(blocks))


def _words(value: object) -> Iterator[str]:
    """The text in a block and its children, without the cost of drawing them."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, Prose | Banner | Opening | Figures | Table | Drawn):
        yield from _words(list(vars(value).values()))
    elif isinstance(value, Mapping):
        yield from _words([*value, *value.values()])
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _words(item)
