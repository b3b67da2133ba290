import io
import sys

import chess
import chess.pgn
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pellucid import InputError
from pellucid.games.chess import CHESS
from pellucid.games.game import unpack
from pellucid.games.othello import OTHELLO

SPECIAL_MOVES = "e4 Nf6 e5 d5 exd6 e6 dxc7 Be7 cxb8=N O-O d4 Rxb8 Nc3 a6 Be3 a5 Qd2 a4 O-O-O"
PGN = """[Event "Café \\"one\\""]
[Result "1-0"]

1. e4 {A comment (with 1. d4) [%clk 0:03:00]
over two lines} 1... e5 $1 2. Nf3!? (2. f4 exf4 (2... d5 {)}) 3. Nf3) Nc6 ; Or 2... d6
% A line to ignore: h4
3.Bb5 a6 4.Bxc6 dxc6 5.0-0 += 1-0

[Event "two"]
[Variant "Standard"]
[FEN "rnbqkbnr/pppppppp/8/8/8/8/PPPPPPPP/RNBQKBNR w KQkq - 0 1"]

d2d4 g8f6 *

[Event "three"]
[Result "0-1"]

1. f3 e5 2. g4 Qh4# 0-1
"""


def names(tokens):
    return [CHESS.move_names[token] for token in tokens]


def as_python_chess_reads(text):
    file = io.StringIO(text)
    return list(iter(lambda: chess.pgn.read_game(file), None))


def main_lines(games):
    return [[move.uci() for move in game.mainline_moves()] for game in games]


def test_every_possible_move_has_a_token():
    assert len(CHESS.move_names) == 1968
    assert {"a1h8", "g1f3", "e1g1", "a7b8n", "h2h1q"} <= set(CHESS.move_names)
    assert not {"a1b4", "a6a7q", "a7c8q"} & set(CHESS.move_names)


def test_labels_match_python_chess():
    for games in CHESS.random_games(4, 0, 200), CHESS.parse(SPECIAL_MOVES):
        for row, cells, legal in zip(games.moves, games.cells(), games.legal_next, strict=True):
            board = chess.Board()
            for t, name in enumerate(names(row[row >= 0])):
                board.push_uci(name)
                found = names(np.flatnonzero(unpack(legal[t])))
                assert set(found) == {move.uci() for move in board.legal_moves}
                held = {s: CHESS.pictures[kind - 1] for s, kind in enumerate(cells[t]) if kind}
                assert held == {s: p.unicode_symbol() for s, p in board.piece_map().items()}


def test_a_seed_gives_the_games_that_python_chess_plays_by_its_draws():
    tokens, seen = {name: token for token, name in enumerate(CHESS.move_names)}, set()
    games = CHESS.random_games(40, 5, 300)
    for index, (row, legal_next) in enumerate(zip(games.moves, games.legal_next, strict=True)):
        board, legal = chess.Board(), [tokens[m.uci()] for m in chess.Board().legal_moves]
        draws = np.random.default_rng(np.random.SeedSequence(5, spawn_key=[index])).random(300)
        for token, draw, words in zip(row, draws, legal_next, strict=True):
            assert token == (sorted(legal)[int(draw * len(legal))] if legal else -1)
            if legal:
                seen.update(board.san(board.parse_uci(CHESS.move_names[token])))
                board.push_uci(CHESS.move_names[token])
                legal = [tokens[move.uci()] for move in board.legal_moves]
            assert np.flatnonzero(unpack(words)).tolist() == sorted(legal)
    assert seen >= set("O=#")  # Castling, promotion and mate.


@pytest.mark.parametrize(
    ("text", "move", "legal"),
    [
        ("e4 a6 e5 d5", "e5d6", True),
        ("e4 a6 e5 d5 a3 a5", "e5d6", False),  # The chance has gone.
        ("e4 a5 e5 Ra6 Ke2 Rh6 Kd3 Rh5 Kc4 h6 Kb5 g6 a3 d5+", "e5d6", False),  # Still in check.
        ("e4 a5 e5 Ra6 Ke2 Rh6 Kd3 Rh5 Kc4 h6 Kc5 d5", "e5d6", False),  # It would bare the king.
        ("e4 a6 e5 a5 Ke2 a4 Ke3 h6 Ke4 d5+", "e5d6", True),  # It takes the pawn that checks.
        ("g3 b6 Bg2 Ba6 Nf3 h6", "e1g1", True),
        ("g3 b6 Bg2 Ba6 Nf3 h6 e3 h5", "e1g1", False),  # Through check.
        ("g3 e6 Bg2 h6 Nf3 h5 d4 Bb4+", "e1g1", False),  # Out of check.
        ("g3 b6 Bh3 Bb7 Nf3 Bxf3 a3 Bxh1", "e1g1", False),  # The rook was taken.
        ("g3 h6 Bg2 h5 Nf3 a6 Rg1 a5 Rh1 a4", "e1g1", False),  # The rook has moved.
    ],
)
def test_en_passant_and_castling(text, move, legal):
    assert (move in names(np.flatnonzero(unpack(CHESS.parse(text).legal_next[0, -1])))) == legal


def legal_after(text, without="", pawn_on=""):
    games = CHESS.parse(text)
    board = games.boards[0, -1].copy()
    if without:
        board &= ~np.uint64(1 << chess.parse_square(without))
    if pawn_on:
        board[0, 0] |= np.uint64(1 << chess.parse_square(pawn_on))
    legal = CHESS.legal_on(games, games.moves.shape[1] - 1, board)
    return legal if isinstance(legal, str) else names(np.flatnonzero(unpack(legal)))


def test_rights_go_with_the_pieces_that_they_rest_on():
    castling, en_passant = "e4 e5 Nf3 Nc6 Bc4 Bc5", "e4 a6 e5 d5"
    assert "e1g1" in legal_after(castling, without="a1")
    assert "e1g1" not in legal_after(castling, without="h1")
    assert "e1g1" not in legal_after(castling + " Ke2 a6 Ke1 a5")
    assert "e5d6" in legal_after(en_passant, without="a6")
    assert "e5d6" not in legal_after(en_passant, without="d5")


def test_a_board_that_is_no_position_has_a_reason_in_place_of_moves():
    assert "no king" in legal_after("e4 e5", without="e1")
    assert "share a square" in legal_after("e4 e5", without="a2", pawn_on="b1")
    assert "share a square" in legal_after("e4 e5", without="a2", pawn_on="e5")
    assert "in check" in legal_after("e4 e5 Qh5 a6", without="f7")
    assert "gives it 17" in legal_after("e4 e5", without="a7", pawn_on="a6")
    assert "a5a6" in legal_after("e4 e5", without="a2", pawn_on="a5")


@pytest.mark.parametrize(
    "text",
    [
        "e4 e5 Bc4 Nf6",
        "1. e4 e5 2. Bc4 Nf6",
        "1.e4 1...e5 2.Bc4!? Nf6 *",
        "1 e4 e5 2 Bc4 Nf6",
        "e2e4 e7e5 f1c4 g8f6",
        "E2E4, E7E5; F1C4, G8F6",
        "e2-e4 e7-e5 Bf1-c4 Ng8-f6",
        "e4 e5 bc4 nf6",
        "E4 E5 BC4 NF6",
        "e4 e5 ♗c4 ♞f6",
    ],
)
def test_typed_games(text):
    assert names(CHESS.parse(text).moves[0]) == ["e2e4", "e7e5", "f1c4", "g8f6"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("e4 e5 Nf3 Ke6", r"game 1, move 2 for black \(ply 4\): 'Ke6' is illegal"),
        ("e4 hello", "move 1 for black .* 'hello'"),
        ("e4 d5 Bb5+ c6 bxc6", "'bxc6' is illegal"),
        ("d4 d5 Nf3 Nf6 Nd2", "'Nd2' is ambiguous"),
        ("d4 e6 nc3 bb4 bd2 bxc3 bxc3", r"\(ply 7\): 'bxc3' is ambiguous"),
        ("f3 e5 g4 Qh4# a3", "move 3 for white"),
        ("e4 -- d4", "null move"),
    ],
)
def test_typed_mistakes(text, message):
    with pytest.raises(InputError, match=message):
        CHESS.parse(text)


def test_pgn_as_people_save_it(saved, moves_in):
    expected = main_lines(as_python_chess_reads(PGN))
    assert list(map(len, expected)) == [9, 2, 4]
    plain = PGN.replace(PGN.splitlines()[10], "")  # Letter case does matter in a position.
    for content in (
        PGN,
        PGN.replace("\n", "\r\n").encode("utf-8-sig"),
        PGN.encode("latin-1"),
        PGN.replace("\n", "\n\n"),
        PGN.replace("\n\n", "\n"),
        "Our club's games with 1. e4\n" + PGN,
        plain.upper(),
        plain.lower(),
    ):
        assert list(map(names, moves_in(CHESS, saved(content, "a.pgn")))) == expected, content


TAGS = [
    '[Clock:Start "5"]',
    '[Time-Left "5"]',
    '[2nd+Board#=_ ""]',
    r'[Site "Hall [\"B\"] and [\"C\"] upstairs"]',
    '[Site "Hall ["B"] upstairs"]',
    r'[Site "C:\"]',
    r'[Site "C:\\"] [Round "1. e4 { ( ;"]',
    '[Site "No bracket"',
    '[Site "No quote]',
    "[Date 2020.01.01]",
    "[Opening]",
]


@pytest.mark.parametrize("tag", TAGS)
def test_no_tag_stops_a_file(tag, saved, moves_in):
    text = (
        f'{tag}\n[Event "a"]\n\n1. d4 Nf6 *\n\n[Event "b"]\n{tag}\n\n1. e4 *\n\n{tag}\n\n1. c4 *\n'
    )
    expected = main_lines(as_python_chess_reads(text))
    assert list(map(len, expected)) == [2, 1, 1]
    assert list(map(names, moves_in(CHESS, saved(text, "a.pgn")))) == expected
    othello = f'[Event "a"]\n{tag}\n1. f5 d6 *\n{tag}\n1. d3 *\n'
    assert moves_in(OTHELLO, saved(othello, "b.pgn")) == [[37, 43], [19]]


@given(st.text("aB1_+#=:-", max_size=4), st.text('"\\[]{}(); 1.e4*%', max_size=12))
def test_any_tag_that_python_chess_writes_is_read(name, value):
    game = chess.pgn.Game.from_board(chess.Board())
    game.headers["X" + name] = value
    game.add_main_variation(chess.Move.from_uci("e2e4"))
    assert names(CHESS.parse(str(game)).moves[0]) == ["e2e4"]


def test_a_comment_may_quote_tags_and_a_file_may_end_as_in_dos(saved, moves_in):
    text = '[Event "a"]\n\n1. e4 {As in\n[Event "b"]\n1. e4 c5} e5 {Good.} *\n\x1a'
    assert list(map(names, moves_in(CHESS, saved(text, "a.pgn")))) == [["e2e4", "e7e5"]]
    with pytest.raises(InputError, match=r"game 1, .* is never closed"):
        moves_in(CHESS, saved(text.replace("c5}", "c5"), "a.pgn"))


def test_an_untidy_tag_still_says_the_variant(saved):
    (reading,) = CHESS.read(saved("[Variant Atomic]\n1. e4 *", "a.pgn"), 4)
    assert reading.passed_over == {"in another variant": 1}


def test_games_that_moves_alone_cannot_give_are_counted(saved):
    others = (
        '[Variant "Atomic"]\n1. e4 *\n[Variant "Crazyhouse"]\n1. e4 d5 2. exd5 Qxd5 3. P@e4 *\n'
        '[FEN "4k3/8/8/8/8/8/4P3/4K3 w - - 0 1"]\n1. e4 *\n[Event "?"]\n1. e4 -- 2. d4 *\n'
    )
    (reading,) = CHESS.read(saved(others + PGN, "a.pgn"), 4)
    assert reading.cut_short.tolist() == [True, False, False]
    assert reading.passed_over == {
        "in another variant": 2,
        "from a set-up position": 1,
        "with a null move": 1,
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (PGN.replace("g4", "g5"), r"line 15: game 3, move 2 for white \(ply 3\): 'g5' is illegal"),
        (PGN.replace("dxc6", "dxe6"), "game 1, move 4 for black"),
        (PGN[: PGN.index("over two")], "game 1, .* is never closed"),
        (PGN.replace("3. Nf3)", "3. Nf3"), "game 1, .* is never closed"),
        (PGN[: PGN.index("2. g4")], "game 3, .* truncated"),
        (PGN[: PGN.index("three")], "game 3, .* truncated"),
        ("1. " + "Nf3 Nf6 Ng1 Ng8 " * 6000, "at most 20,000 words"),
        ("", "holds no chess games"),
    ],
    ids=range(8),
)
def test_faults_are_named_even_past_the_length_read(content, message, saved, moves_in):
    with pytest.raises(InputError, match=message):
        moves_in(CHESS, saved(content, "a.pgn"), 2)


def test_real_files_read_as_python_chess_reads_them(test_data, moves_in):
    paths = list((test_data / "chess").iterdir())
    assert paths
    for path in paths:
        games = as_python_chess_reads(path.read_text(encoding="utf-8-sig"))
        ordinary = [game for game in games if "Variant" not in game.headers]
        assert list(map(names, moves_in(CHESS, path, 400))) == main_lines(ordinary)
        (reading,) = CHESS.read(path, 1)
        assert reading.passed_over.get("in another variant", 0) == len(games) - len(ordinary)


def test_only_chess_needs_its_extra(cli, monkeypatch, tmp_path):
    for module in list(sys.modules):
        if module.startswith(("pellucid.games.chess", "pellucid.studies.chess")):
            monkeypatch.delitem(sys.modules, module)
    monkeypatch.setitem(sys.modules, "chess", None)
    assert "chess" in cli("list", "--json").json["studies"]
    assert cli("train", "chess", "--out", tmp_path / "run").refused("[chess]")
    assert not (tmp_path / "run").exists()
