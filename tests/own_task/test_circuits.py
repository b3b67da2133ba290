"""Pairs, and what a report says of the circuit and its heads."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import pellucid
from pellucid import Slot, analysis, interp
from pellucid.core.errors import InputError
from pellucid.report import Prose, Report

RECALL = Path(__file__).parents[2] / "examples" / "recall.py"
N = 17  # Recall's tokens, and the size of each of the stream's four compartments.
TOKEN, POSITION, PREVIOUS, ANSWER = torch.eye(4 * N).split(N, dim=1)


@pytest.fixture(scope="module")
def recall(tmp_path_factory):
    """Head 0.1 is wired by hand as a previous-token head, and 1.0 as an induction head."""
    settings = {"model.d_model": 4 * N, "model.d_head": N, "model.norm": "none", "train.steps": 1}
    folder = tmp_path_factory.mktemp("recall") / "run"
    run = pellucid.load(pellucid.train(RECALL, out=folder, settings=settings), study=RECALL)
    torch.manual_seed(0)
    for parameter in run.model.parameters():
        parameter.data.normal_(std=0.02)
    weights, task = interp.Weights(run), run.task
    answers = [task.vocabulary.index(label) for label in task.output_vocabulary]
    weights["embed.W_E"].values[:] = TOKEN.T
    weights["pos_embed.W_pos"].values[:] = POSITION.T[: task.context]
    weights["unembed.W_U"].values[:] = 10 * ANSWER[:, answers]
    wiring = {
        (0, 1): (60 * POSITION @ torch.eye(N).roll(1, 0), POSITION, TOKEN, PREVIOUS.T),
        (1, 0): (60 * TOKEN, PREVIOUS, TOKEN, ANSWER.T),
    }
    for (layer, head), matrices in wiring.items():
        for kind, matrix in zip("QKVO", matrices, strict=True):
            weights[f"{layer}.attn.W_{kind}"].values[head] = matrix
    return run


@pytest.fixture(scope="module")
def found(recall):
    return analysis.circuit.measure(recall)


def words(section):
    return " ".join(block.text for block in section.walk() if isinstance(block, Prose))


def changes(pairs):
    """For each of recall's pairs, the places in the table that differ, and 8 for the query."""
    rows = ([[*table, query] for table, query in pair] for pair in pairs.inputs)
    return [tuple(i for i in range(9) if one[i] != other[i]) for one, other in rows]


def test_pairs_vary_keys_values_and_the_query(recall):
    pairs = recall.task.pairs(400)
    kinds = Counter(
        ("query" if places == (8,) else "value" if places[0] % 2 else "key", len(places))
        for places in changes(pairs)
    )
    assert min(kinds[kind] for kind in [("query", 1), ("value", 1), ("value", 2), ("key", 2)]) > 50
    assert pairs.varied["query"] >= kinds["query", 1]
    assert (pairs.right != pairs.wrong).all()


def test_a_user_chooses_what_varies(recall):
    exchanged = changes(recall.task.pairs(50, vary="table[::2]", how="exchange"))
    assert len(exchanged) > 45 and all(a % 2 == b % 2 == 0 and b < 8 for a, b in exchanged)
    assert {*changes(recall.task.pairs(50, vary=["query", "table[-1]"]))} <= {(7,), (8,), (7, 8)}
    assert not recall.task.pairs(10, vary="query", how="exchange")
    for options in [{"vary": "tabel"}, {"vary": "table[8]"}, {"vary": []}, {"how": "swap"}]:
        with pytest.raises(InputError):
            recall.task.pairs(10, **options)


def test_every_digit_of_a_number_gets_its_turn(build):
    term = Slot(range(1000), digits=3)
    task = build(pellucid.task(inputs={"a": term}, answer=term)(lambda a: a))
    worths = Counter(len(str(abs(a - b))) for a, b in task.pairs(150).inputs)
    assert min(worths[digits] for digits in (1, 2, 3)) > 30


def test_the_report_names_both_heads_and_the_edge_into_the_keys(found):
    known = [("embed", "0.1.v"), ("0.1", "1.0.k"), ("embed", "1.0.q"), ("embed", "1.0.v")]
    assert {edge[:2] for edge in found.circuit.edges} == {*known, ("1.0", "logits")}
    assert found.accuracy == 1 and found.random_accuracy < 0.4
    roles = {name: head.role for name, head in found.heads.heads.items()}
    assert roles == {"0.1": "previous token", "1.0": "induction"}
    for head in found.heads.heads.values():
        assert head.forced.share == 1 and head.forced.control < 0.8
    assert found.heads.heads["0.1"].carries.stands and not found.heads.heads["0.1"].copies
    said = words(analysis.circuit.section(found))
    assert "previous-token head 0.1 writes into the **keys** of induction head 1.0" in said


def test_heads_that_go_undescribed_are_said_to(found):
    assert "are not described" not in words(analysis.circuit.section(found))
    assert "are not described" in words(analysis.circuit.section(replace(found, heads=None)))


def test_the_page_draws_each_edge_between_its_parts(found, open_page, tmp_path):
    report = Report("Recall", blocks=[analysis.circuit.section(found)])
    page = open_page(report.save(tmp_path / "report.html"))
    edge = page.locator('[data-sender="0.1"][data-receiver="1.0.k"]').bounding_box()
    sender, reader = (page.locator(f'[data-part="{x}"]').bounding_box() for x in ("0.1", "1.0"))
    assert edge["y"] == pytest.approx(reader["y"] + reader["height"], abs=12)
    assert edge["y"] + edge["height"] == pytest.approx(sender["y"], abs=12)


def test_a_circuit_is_verified_on_every_input():
    run = pellucid.load("zoo:max-1digit")
    found = analysis.circuit.measure(run)
    assert any(head.role == "largest" and head.copies for head in found.heads.heads.values())
    verdict = pellucid.verify(found.circuit)
    assert verdict.complete and verdict.checked == 10**5 and verdict.failures < 1000
    cut = found.circuit.without(*(edge for edge in found.circuit.edges if edge[1] == "logits"))
    assert pellucid.evaluate(cut, examples=500).metrics["accuracy"] < 0.6


def test_where_nothing_is_found_the_report_says_so(write, tiny, tmp_path):
    run = pellucid.load(pellucid.train(write(), out=tmp_path / "run", settings=tiny), study=write())
    said = words(analysis.circuit.section(analysis.circuit.measure(run)))
    assert "No circuit was found" in said and "Train it further" in said
    for block in run.model.blocks:
        block.attn.W_o.weight.data.zero_()
    assert "Nothing was found" in words(analysis.heads.section(analysis.heads.measure(run)))


def test_a_disagreement_of_patching_and_ablation_is_told(recall):
    patched, ablated = analysis.patching.measure(recall), analysis.ablation.measure(recall)
    assert not analysis.disagreement.measure(patched, ablated)
    # Pairs that differ only in a value never show the previous-token head.
    pairs = recall.task.pairs(100, vary="table[1::2]")
    swept = interp.patch(recall, pairs.corrupted, "0.attn.z", pairs.metric, source=pairs.clean)
    blind = replace(patched, effects=patched.effects | {"head 0.1": float(swept.effect())})
    disputes = analysis.disagreement.measure(blind, ablated)
    assert [dispute.part for dispute in disputes] == ["head 0.1"]
    assert "Ablation needs what patching hardly sees" in words(
        analysis.disagreement.section(disputes)
    )
