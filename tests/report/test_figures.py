"""Figures for a paper: styling, arithmetic, data frames, and a report as files."""

import csv

import numpy as np
import pytest
import torch

import pellucid
from pellucid.interp import Labelled
from pellucid.report import Curve, Heatmap, Row, Section, Stepper, Table, save_figures

GRID = Labelled(
    torch.arange(6.0).view(2, 3), ("head", "token"), {"token": ["a", "b", "c"]}, "logit", 1.0
)


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file, quoting=csv.QUOTE_NONNUMERIC))


def test_a_chart_takes_its_words_and_size(tmp_path):
    chart = GRID.chart(title="Mine", x_label="across", value_label="nats", size=(3, 2))
    drawn = chart.save(tmp_path / "a.svg", y_label="down").read_text(encoding="utf-8")
    assert all(f">{words}<" in drawn for words in ("Mine", "across", "down", "nats"))
    assert 'width="216pt" height="144pt"' in drawn
    usual = Row([GRID.chart()] * 2).save(tmp_path / "b.svg", title="Both", size=(5, 2)).read_text()
    assert usual.count(">change in logit<") == 2 and usual.count(">Both<") == 1
    assert 'width="360pt"' in usual
    for wrong in ({"size": 3}, {"size": (0, 1)}, {"size": ("a", "b")}, {"xlabel": "x"}):
        with pytest.raises(pellucid.InputError, match=r"size=|did you mean 'x_label'"):
            GRID.chart(**wrong)


def test_a_bar_of_shades_is_marked_with_values(tmp_path):
    chart = Heatmap([[7, 4321]], ["r"], ["a", "b"], shades=[[-0.3, -1]], title="Failures")
    drawn = chart.save(tmp_path / "a.svg").read_text(encoding="utf-8")
    assert ">4,321<" in drawn and drawn.count(">Failures<") == 2


def test_arithmetic_matches_axes_by_name_and_places_by_label():
    plain = GRID.values.numpy()
    turned = Labelled(GRID.values.T.flip(0), ("token", "head"), {"token": ["c", "b", "a"]})
    assert not np.asarray(GRID - turned).any()
    assert np.allclose(GRID - GRID.mean("token"), plain - plain.mean(1, keepdims=True))
    scaled = np.float64(3) - abs(-GRID) ** 2 / 4
    assert np.allclose(scaled, 3 - plain**2 / 4) and scaled.baseline == 2.75
    assert scaled.labels("token") == ["a", "b", "c"] and (GRID + plain).baseline is None
    for other in (GRID.sel(token=["a", "b"]), torch.ones(3)):
        with pytest.raises(pellucid.InputError):
            GRID + other
    with pytest.raises(pellucid.InputError, match="differ along head"):
        GRID.sel(head=[0]) - GRID.sel(head=[1])


def test_positions_match_whatever_their_tokens():
    one, other = (Labelled(torch.ones(2), ("key",), {"key": ["0:BOS", f"1:{x}"]}) for x in "74")
    assert (one - other).labels("key") == ["0:BOS", "1"]


def test_results_become_data_frames():
    frame = GRID.to_frame()
    assert frame.pivot(index="head", columns="token", values="value").loc[1, "b"] == 4
    assert GRID.sel(head=0).chart().to_frame().to_dict("list") == {
        "token": ["a", "b", "c"],
        "logit": [-1, 0, 1],
    }


def test_figures_keep_numbers_as_numbers_and_spare_the_users_files(tmp_path):
    curve = Curve([1, 2], {"=cmd": [0.5, -1]}, title="Loss", x_label="step")
    table = Table(["a", "a"], [["-1,024.5", "-x"], ["007", 3]], "../Scores")
    blocks = [Section("Fit: how well", [Row([curve, curve]), Stepper({"Layer 0": table})])]
    (tmp_path / "fit--loss.pdf").write_text("mine")
    written = save_figures(blocks, tmp_path)
    assert len(set(written)) == 5 and save_figures(blocks, tmp_path) == written
    assert (tmp_path / "fit--loss.pdf").read_text() == "mine"
    assert b"/Type3" not in written[0].read_bytes()
    assert rows_of(tmp_path / "fit--loss-2.csv") == [["step", "'=cmd"], [1, 0.5], [2, -1]]
    scores = rows_of(tmp_path / "fit--layer-0--scores.csv")
    assert scores == [["a", "a"], [-1024.5, "'-x"], ["007", 3]]
    with pytest.raises(pellucid.InputError, match="another folder"):
        save_figures(blocks, tmp_path / "fit--loss.pdf" / "inside")
