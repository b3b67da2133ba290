"""Games as text in the manner of PGN: tags, numbered moves, comments and side lines.

This finds each game's words. What a word means is left to the game.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import dropwhile
from pathlib import Path

from pellucid.core.errors import InputError

LONGEST_LINE = 2**20
MOST_WORDS = 20_000

_NAME = r"\s*\[\s*(?P<name>\w[\w+#=:-]*)"
# A value is read as the standard escapes it, or else as far as it takes to leave no `"]` over.
TAG = re.compile(_NAME + r"""\s*"(?P<value>(?:\\.|[^"\\])*|.*?)"\s*\](?![^\[{;]*?"\s*\])""")
_UNTIDY_TAG = re.compile(_NAME + r"(?P<value>.*)")
_TOKEN = re.compile(
    rf"""(?P<tag>(?=\[){TAG.pattern})
    | (?P<comment>\{{[^}}]*\}}?)
    | (?P<first>1\s*\.(?!\s*\.))
    | (?P<noise>\d+\s*\.+ | [.…\x1a]+ | \$\d+ | ;.* | ^%.*)
    | (?P<result>\* | (?:1/2|½)[-–](?:1/2|½) | (?!0[-–]0)\d+[-–]\d+)
    | (?P<word>[^\s{{();,\[$*]+ | \$)
    | [(\[]|\)""",
    re.VERBOSE,
)
_NOT_A_TITLE = re.compile(
    r"\s*([\[{]|1\b\s*[.)]|(1\s+)?N?[a-h][1-8])|[^;%]*\b2\.\s*\w+[1-8]\b", re.I
)


@dataclass
class Written:
    """One game: where it starts, its tags under lower-case names, and its main line."""

    line: int
    tags: dict[str, str] = field(default_factory=dict)
    words: list[str] = field(default_factory=list)
    has_result: bool = False

    def __bool__(self) -> bool:
        return bool(self.tags or self.words)

    @property
    def moves(self) -> list[str]:
        """The words, without move numbers of the kind that have no full stop."""
        numbered = self.words[:1] == ["1"]
        return [word for word in self.words if not word.isdigit()] if numbered else self.words


def place(path: Path, game: int, line: int | None = None) -> str:
    """How a message about a game in a file starts. The move's number follows."""
    return f"{path}{f', line {line}' if line else ''}: game {game}, "


def quoted(word: str) -> str:
    return repr(word if len(word) <= 20 else word[:20] + "…")


def lines_of(path: Path) -> Iterator[str]:
    # Only names and comments stray outside ASCII, so their encoding does not matter.
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        while line := file.readline(LONGEST_LINE + 1):
            if "\0" in line:
                raise InputError(f"{path} is not UTF-8 text; unpack it, or save it as UTF-8")
            if len(line) > LONGEST_LINE:
                raise InputError(
                    f"{path} has a line of over {LONGEST_LINE:,} characters; "
                    "start each game on a new line"
                )
            yield line.lstrip("\ufeff")  # Files that were joined keep their byte-order marks.


def typed(text: str) -> Written:
    """The one game in what a user typed, where a semicolon parts moves and starts no comment."""
    games = list(_split(enumerate(text.replace(";", " ").splitlines(), 1), "the text"))
    if len(games) > 1:
        raise InputError(f"this is {len(games)} games; give one")
    return games[0] if games else Written(1)


def games_in(lines: Iterable[str], path: Path) -> Iterator[Written]:
    """The games in a file, below any title."""
    body = dropwhile(lambda numbered: not _NOT_A_TITLE.match(numbered[1]), enumerate(lines, 1))
    count, before, last = 0, Written(0), Written(0)
    for game in _split(body, str(path)):
        count, before, last = count + 1, last, game
        yield game
    # A game may simply be unfinished. These two signs tell a file that was cut from that.
    ends_in_tags = last.tags and not last.words
    lacks_its_result = before.has_result and last.tags.get("result", "*") != "*"
    if not last.has_result and (ends_in_tags or lacks_its_result):
        raise InputError(
            f"{place(path, count, last.line)}move {len(last.words) + 1}: the file is truncated; "
            "copy it again, or remove this game"
        )


def _tidied(line: str) -> str:
    """A line above the moves. If it is a tag that lacks its quotes or bracket, it gains them."""
    if TAG.match(line) or not (tag := _UNTIDY_TAG.match(line)) or not tag["name"][0].isalpha():
        return line
    value, _, after = tag["value"].partition("]")
    words = re.sub(r'["\\]', "", value)
    return f'[{tag["name"]} "{words}"]{after}'


def _split(lines: Iterable[tuple[int, str]], source: str) -> Iterator[Written]:
    """A game ends at its result, or where the next one's tags or first move come."""
    game, count, depth, in_comment = Written(0), 1, 0, False
    holds_tags = False  # A comment may quote tags, but if another then opens, it was never closed.

    def refusal(cause: str) -> InputError:
        where = f"{source}, line {number}: game {count}, move {len(game.words) + 1}"
        return InputError(f"{where}: {cause}")

    for number, line in lines:
        if in_comment:
            holds_tags = holds_tags or bool(TAG.match(line))
            if holds_tags and "{" in line.partition("}")[0]:
                break
        elif depth and TAG.match(line):
            break
        elif game.has_result or not game.words:
            line = _tidied(line)
        for token in _TOKEN.finditer("{" + line if in_comment else line):
            kind, text = token.lastgroup, token[0]
            if kind == "comment":
                in_comment = not text.endswith("}")
                holds_tags = holds_tags and in_comment
            elif text in "()":
                depth = max(0, depth + (1 if text == "(" else -1))
            elif text == "[":
                if game.has_result or game.words:
                    game, count = Written(0), count + 1
                raise refusal('a tag is broken or truncated; write it as [Name "value"]')
            elif not depth and kind != "noise":
                again = kind == "tag" and token["name"].lower() == "event" and "event" in game.tags
                if game.has_result or again or (game.words and kind in ("tag", "first")):
                    yield game
                    game, count = Written(0), count + 1
                game.line = game.line or number
                if kind == "tag":
                    game.tags[token["name"].lower()] = token["value"].strip()
                elif kind == "word":
                    game.words.append(text)
                game.has_result = kind == "result" and bool(game)
        if len(game.words) + len(game.tags) > MOST_WORDS:
            raise refusal(f"a game has at most {MOST_WORDS:,} words; part the games with tags")
    if in_comment or depth:
        bracket = "{" if in_comment else "("
        raise refusal(f"a {bracket} is never closed, as in a truncated file; close it")
    if game:
        yield game
