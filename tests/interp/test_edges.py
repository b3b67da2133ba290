"""Edges, against a written-out reference and on circuits that are wired by hand."""

import copy
from unittest import mock

import numpy as np
import pytest
import torch

from pellucid import interp
from pellucid.core.errors import InputError
from pellucid.core.taps import Cache
from pellucid.interp.edges import finding, pruning
from pellucid.models.stack import Stack, StackSettings

METRIC = interp.logit_difference([1, 2, 3, 4, 5], 0)


def written_out(model, tokens, kept=None, others=None, nudges=None):
    """The logits and each sender's output, with every receiver's input summed term by term.

    An edge that is not `kept` carries its sender's output in `others`. A nudge is added to its
    receiver's input. Heads run in the model's own attention, on three separate inputs.
    """
    outputs = {"embed": model.embed(tokens)}
    constant = model.pos_embed.weight[: tokens.shape[1]] if model.pos_embed else 0

    def read(receiver):
        terms = (
            x if kept is None or (s, receiver) in kept else others[s] for s, x in outputs.items()
        )
        return constant + sum(terms) + (nudges or {}).get(receiver, 0)

    for layer, block in enumerate(model.blocks):
        if attn := block.attn:
            heads = {}
            for head in range(attn.num_heads):
                seen = Cache("result")
                attn(*(block.ln1(read(f"{layer}.{head}.{port}")) for port in "qkv"), tap=seen)
                heads[f"{layer}.{head}"] = seen.values["result"][:, :, head]
            outputs |= heads
            constant = constant + (0 if attn.W_o.bias is None else attn.W_o.bias)
        else:
            outputs[f"ssm {layer}"] = block.ssm(block.ln1(read(f"ssm {layer}")))
        if block.mlp:
            outputs[f"mlp {layer}"] = block.mlp(block.ln2(read(f"mlp {layer}")))
    return model.read_out(read("logits")), outputs


def any_circuit(model, prompts, others):
    """About two thirds of the edges, at random."""
    with mock.patch.object(finding, "prune", lambda graph, *_: graph.every):
        whole = interp.find_edges(model, prompts, others, METRIC, agree=0, steps=0)
    rng = np.random.default_rng(0)
    return whole.with_edges(edge for edge in whole.all_edges if rng.random() < 0.67)


@torch.no_grad()
def test_a_circuit_computes_what_is_written_out(model, prompts, others):
    circuit = any_circuit(model, prompts, others)
    kept = {edge[:2] for edge in circuit.edges}
    patched = written_out(model, prompts, kept, written_out(model, others)[1])[0]
    tested = circuit.test(prompts, others, METRIC)
    assert tested.circuit == pytest.approx(float(METRIC(patched).mean()))
    assert tested.whole == pytest.approx(float(METRIC(model(prompts)).mean()))
    assert tested.empty == pytest.approx(float(METRIC(model(others)).mean()))

    means = {
        s: x.mean(0, True) for s, x in written_out(model, torch.cat([prompts, others]))[1].items()
    }
    alone = written_out(model, prompts, kept, means)[0]
    torch.testing.assert_close(circuit(prompts), alone)
    torch.testing.assert_close(circuit(prompts[:, :4], last=2), alone[:, 2:4])
    torch.testing.assert_close(circuit.with_edges(circuit.all_edges)(prompts), model(prompts))
    assert copy.deepcopy(circuit.model).float()(prompts).dtype == torch.float32


@pytest.mark.parametrize("changes", [{}, {"positions": "rotary", "kv_heads": 2}])
def test_plain_scores_are_each_change_times_its_gradient(build, prompts, others, changes):
    model = build("gpt", layers=2, **changes)
    edges = interp.score_edges(model, prompts, others, METRIC, steps=0)
    assert len(edges) == 12 + 5 + 12 * 6 + 10 + 11
    nudges = {edge.receiver: torch.zeros(5, 6, 16, dtype=torch.float64) for edge in edges}
    nudges = {receiver: zero.requires_grad_() for receiver, zero in nudges.items()}
    logits, corrupted = written_out(model, others, nudges=nudges)
    METRIC(logits).mean().backward()
    clean = written_out(model, prompts)[1]
    for sender, receiver, score in edges:
        expected = ((clean[sender] - corrupted[sender]) * nudges[receiver].grad).sum().item()
        assert score == pytest.approx(expected, abs=1e-9)
    assert [abs(edge.score) for edge in edges] == sorted((abs(e[2]) for e in edges), reverse=True)


def test_integrated_scores_out_of_the_embedding_add_up_to_the_difference(gpt, prompts, others):
    difference = (METRIC(gpt(prompts)) - METRIC(gpt(others))).mean().item()

    def error(steps):
        edges = interp.score_edges(gpt, prompts, others, METRIC, steps=steps)
        return abs(sum(edge.score for edge in edges if edge.sender == "embed") - difference)

    assert error(40) < error(0) / 20


def test_lengths_and_batches_change_no_score(gpt, prompts, others):
    lengths = [6, 3, 5, 6, 2]
    clean, corrupted = (
        [row[:n] for row, n in zip(x, lengths, strict=True)] for x in (prompts, others)
    )

    def scores(*arguments, **options):
        edges = sorted(interp.score_edges(gpt, *arguments, steps=0, **options))
        return np.array([edge.score for edge in edges])

    each = [scores([clean[i]], [corrupted[i]], interp.logit_difference(i + 1, 0)) for i in range(5)]
    assert scores(clean, corrupted, METRIC) == pytest.approx(np.mean(each, 0))
    assert scores(clean, corrupted, METRIC, budget=300_000) == pytest.approx(np.mean(each, 0))


N = 8  # Tokens, positions, and the size of each of the stream's five compartments.
TOKEN, POSITION, FIRST, SECOND, ANSWER = torch.eye(5 * N).split(N, dim=1)
BACK = 40 * POSITION @ torch.eye(N).roll(1, 0)
PREVIOUS_TOKEN = (BACK, POSITION, TOKEN, FIRST.T)
WIRINGS = {
    "induction": (
        {(0, 1): PREVIOUS_TOKEN, (1, 2): (40 * TOKEN, FIRST, TOKEN, ANSWER.T)},
        "embed>0.1.v, 0.1>1.2.k, embed>1.2.q, embed>1.2.v, 1.2>logits",
        3,
    ),
    "two back": (
        {(0, 3): PREVIOUS_TOKEN, (1, 0): (BACK, POSITION, FIRST, ANSWER.T)},
        "embed>0.3.v, 0.3>1.0.v, 1.0>logits",
        4,
    ),
    "through an MLP": (
        {
            (0, 0): PREVIOUS_TOKEN,
            (0, "mlp"): (FIRST, SECOND.T),
            (1, 1): (BACK, POSITION, SECOND, ANSWER.T),
        },
        "embed>0.0.v, 0.0>mlp 0, mlp 0>1.1.v, 1.1>logits",
        4,
    ),
}
"""The weights of the parts that work, their edges, and the position whose token they answer."""


def wire(name):
    """Those parts, among others with small random weights."""
    torch.manual_seed(0)
    settings = StackSettings(layers=2, d_model=5 * N, heads=4, d_head=N, d_mlp=N, activation="relu")
    model = Stack(settings, N, N)
    for parameter in model.parameters():
        parameter.data.normal_(std=0.03)
    weights = interp.Weights(model)
    weights["embed.W_E"].values[:] = TOKEN.T
    weights["pos_embed.W_pos"].values[:] = POSITION.T
    weights["unembed.W_U"].values[:] = 10 * ANSWER
    for (layer, head), matrices in WIRINGS[name][0].items():
        if head == "mlp":
            for kind, matrix in zip(["in", "out"], matrices, strict=True):
                weights[f"{layer}.mlp.W_{kind}"].values[:] = matrix
        else:
            for kind, matrix in zip("QKVO", matrices, strict=True):
                weights[f"{layer}.attn.W_{kind}"].values[head] = matrix
    return model


def repeats(answer_at):
    """`. . a b . . a`, and the same with other tokens."""
    distinct = torch.rand(48, N, generator=torch.Generator().manual_seed(0)).argsort(1)
    clean, corrupted = distinct[:, [0, 1, 2, 3, 4, 5, 2]], distinct[:, [0, 1, 2, 6, 7, 5, 2]]
    return clean, corrupted, interp.logit_difference(clean[:, answer_at], corrupted[:, answer_at])


@pytest.mark.parametrize("name", WIRINGS)
def test_wired_circuits_are_recovered_exactly(name):
    _, known, answer_at = WIRINGS[name]
    clean, corrupted, metric = repeats(answer_at)
    circuit = interp.find_edges(wire(name), clean, corrupted, metric)
    assert {f"{sender}>{receiver}" for sender, receiver, _ in circuit.edges} == {*known.split(", ")}
    assert circuit.found.kept > 0.9 > 0.1 > circuit.random().test(clean, corrupted, metric).kept
    assert torch.equal(circuit(clean)[:, -1].argmax(-1), clean[:, answer_at])
    for edge in circuit.edges:
        answers = circuit.without(edge)(clean)[:, -1].argmax(-1)
        assert (answers == clean[:, answer_at]).float().mean() < 0.6


def test_without_standing_alone_a_circuit_has_only_what_the_pairs_vary():
    circuit = interp.find_edges(wire("induction"), *repeats(3), agree=0)
    assert {edge[:2] for edge in circuit.edges} == {("embed", "1.2.v"), ("1.2", "logits")}
    assert circuit.parts == ["1.2"]


@pytest.mark.parametrize("most", [None, 4])
def test_the_search_for_large_graphs_finds_the_wiring_too(monkeypatch, most):
    monkeypatch.setattr(pruning, "_MOST_TRIED", 0)
    circuit = interp.find_edges(wire("through an MLP"), *repeats(4), most=most, agree=0)
    known = {tuple(edge.split(">")) for edge in WIRINGS["through an MLP"][1].split(", ")}
    assert known <= {edge[:2] for edge in circuit.edges}
    assert len(circuit.edges) <= (most or 8)


def test_most_is_kept_to_even_if_the_circuit_falls_short(build, prompts, others):
    model = build("attention-only", heads=2)
    assert len(interp.find_edges(model, prompts, others, METRIC).edges) > 6
    assert 0 < len(interp.find_edges(model, prompts, others, METRIC, most=6).edges) <= 6


def test_a_circuit_draws_itself(tmp_path):
    circuit = interp.find_edges(wire("induction"), *repeats(3))
    page = circuit.chart({"0.1": "<b>"}).__html__()
    assert 'data-sender="0.1" data-receiver="1.2.k"' in page
    assert page.count("data-part=") == 12 and page.count("data-sender=") == 5
    assert "<b>" not in page
    assert circuit.chart().save(tmp_path / "circuit.pdf").stat().st_size > 1000
    assert "0 of 110 edges" in repr(circuit.with_edges([]))
    assert "data-sender" not in circuit.with_edges([]).chart().__html__()


def test_bad_input_gets_one_line(build, prompts, others):
    model = build("attention-only")
    circuit = any_circuit(model, prompts, others)
    right = interp.Metric(lambda logits: logits[:, -1].argmax(-1), last=1)
    edited = interp.ablate(model, "0.attn.z")
    for message, call in {
        "is the same on the clean": lambda: interp.find_edges(model, prompts, prompts, METRIC),
        "equal length": lambda: interp.find_edges(model, prompts, others[:, :4], METRIC),
        "5 clean prompts and 2": lambda: interp.find_edges(model, prompts, others[:2], METRIC),
        "no gradient": lambda: interp.find_edges(model, prompts, others, right),
        "edits or hooks": lambda: interp.find_edges(edited, prompts, others, METRIC),
        "not a Linear": lambda: interp.find_edges(torch.nn.Linear(1, 1), prompts, others, METRIC),
        "keep must": lambda: interp.find_edges(model, prompts, others, METRIC, keep=90),
        "number of edges": lambda: interp.find_edges(model, prompts, others, METRIC, most=0.02),
        "does not come before": lambda: circuit.with_edges([("1.0", "0.0.k")]),
        "receiver": lambda: circuit.without(("0.0", "1.0")),
        "positions": lambda: circuit(prompts.repeat(1, 2)),
    }.items():
        with pytest.raises(InputError, match=message):
            call()
