"""The model in a token task's page: held to the Python library, and used as a reader would."""

import dataclasses
import json
from urllib.parse import quote

import numpy as np
import pytest
import torch

import pellucid
from pellucid import Slot, interp
from pellucid.analysis import live, samples
from pellucid.api.any_model import as_run
from pellucid.core.errors import InputError
from pellucid.core.verdict import Verdict
from pellucid.models import portable
from pellucid.models.circuit.graph import Graph
from pellucid.models.circuit.model import CircuitModel
from pellucid.models.stack import StackSettings
from pellucid.report import Report
from pellucid.report.page import framed
from pellucid.report.sections import verdict_section
from pellucid.studies import own
from pellucid.tasks.bare import BareSettings
from pellucid.tasks.portable import portable_input

pytestmark = pytest.mark.browser

SEARCHED = Verdict(method="search", checked=1, failures=0, min_margin=1.0)
EDGES = [("embed", "0.0.k", 2.0), ("0.0", "logits", 1.0)]
LIST = Slot(range(3), length=range(5))
NUMBER = Slot(range(10**17), digits=17, reverse=True)
TASKS = {
    "two numbers": pellucid.task(
        inputs={"a": range(-3, 40), "b": range(0, 20, 2)},
        answer=range(-3, 60),
        layout="a + b = answer",
    )(lambda a, b: a + b),
    "long numbers": pellucid.task(inputs={"a": NUMBER}, answer=Slot(range(8), digits=3, base=2))(
        lambda a: a % 8
    ),
    "brackets": pellucid.task(
        inputs={"xs": Slot("()", length=range(2, 7, 2))}, answer=[True, False]
    )(lambda xs: xs[0] == "("),
    "two lists": pellucid.task(
        inputs={"xs": LIST, "ys": LIST}, answer=LIST, layout="BOS xs SEP ys ANS answer EOS"
    )(lambda xs, ys: ys),
    "no ending": pellucid.task(inputs={"xs": LIST, "k": "ab"}, answer=LIST)(lambda xs, k: xs),
    "each position": pellucid.task(inputs={"xs": LIST}, answer=LIST, per_position=True)(sorted),
    "separators": pellucid.task(
        inputs={"xs": Slot(range(20), length=3, digits=2, separator=",", distinct=True)},
        answer=Slot("xy", length=2),
    )(lambda xs: "xy"),
    "scratchpad": pellucid.task(
        inputs={"xs": LIST},
        working=LIST,
        work=sorted,
        answer="ab",
        layout="BOS xs : working END answer",
    )(lambda xs: "ab"[len(xs) % 2]),
}


def untrained(definition, **settings):
    task = own.study_of(definition).recipe("default").task.build()
    torch.manual_seed(0)
    model = StackSettings(d_model=16, heads=2, embed_std=1, **settings).build(task).eval()
    model.unembed.weight.data *= 30
    return as_run(model, definition)


def page_of(run, path, verdict=SEARCHED, example=None, edges=()):
    task = run.task
    case = task.describe(run.model, samples.one(task, example))[0]
    blocks = [
        live.section(live.measure(run, case, verdict), edges),
        verdict_section(verdict),
    ]
    return Report("A page", blocks=blocks).save(path)


def enter(page, text):
    page.get_by_label("Input").fill(text)
    page.keyboard.press("Enter")
    return answer(page)


def answer(page):
    return page.get_by_label("Answer").inner_text()


def shown(value):
    return f"[{', '.join(map(str, value))}]" if isinstance(value, list) else str(value)


@pytest.fixture(scope="module")
def largest(tmp_path_factory):
    run = pellucid.load("zoo:max-1digit")
    verdict = run.result("verdict-complete", Verdict)
    path = page_of(run, tmp_path_factory.mktemp("live") / "r.html", verdict, [3, 7, 2, 5, 1], EDGES)
    return run, verdict, path


@pytest.mark.parametrize("name", TASKS)
def test_any_kind_of_task_is_spelled_and_answered_as_in_python(name, tmp_path, open_page):
    run = untrained(TASKS[name], layers=2)
    task, page = run.task, open_page(page_of(run, tmp_path / "r.html"))
    inputs = task.splits.draw(30, np.random.default_rng(0), "any")
    values = task.layout.values(inputs)
    found = page.evaluate(
        """(inputs) => inputs.map((input) => {
          const [{ task, live, block }] = liveTasks;
          live.show({ ...live.state, input: task.write(input) });
          const tokens = task.prompt(task.read(task.write(input)));
          return [tokens, block.querySelector("output").textContent];
        })""",
        [portable_input(task.layout, value) for value in values],
    )
    prompts = [[task.vocabulary[x] for x in row if x >= 0] for row in task.layout.prompts(inputs)]
    assert [tokens for tokens, _ in found] == prompts
    assert [got for _, got in found] == list(map(shown, task.answers(run.model, inputs)))

    typed = TYPED.get(name, [])
    read = page.evaluate(
        """(texts) => texts.map((text) => {
          try { return liveTasks[0].task.read(text) }
          catch (error) { return error instanceof Refusal && null }
        })""",
        typed,
    )
    assert read == [read_in_python(task, text) for text in typed]


TYPED = {
    "two numbers": ["3 4", "-3,+4", "[03, 4.0]", "3+4=", "3 5", "3", "3 4 6", "", "3.5 4", "3,,4"],
    "long numbers": ["99999999999999999", "100000000000000000", "-1", "1 2"],
    "brackets": ["(())", "( ( ) )", "'(', ')'", "(()", "(x"],
    "two lists": [
        "[0,1] [2]",
        "[[], [1]]",
        "0 1 sep 2",
        "01 2",
        "0 1 | ",
        "0 1, 2",
        "0 1 2",
        "[3] []",
    ],
    "no ending": ["0 1 2 A", "012 b", "[0, 1], a", "a", "0 1"],
    "separators": ["1, 2, 19", "BOS 1 2 3", "1 1 2", "1 2 20"],
}


def read_in_python(task, text):
    try:
        value = task.reader.value(text)
    except InputError:
        return None
    return portable_input(task.layout, value) if task.reader.fits(value) else None


@pytest.mark.parametrize(
    ("settings", "off"),
    [
        ({}, ["0.1", "embed>1.0.q", "0.0>1.1.v", "1.0>logits"]),
        ({"kv_heads": 1, "positions": "rotary", "norm": "rms"}, ["0.0>1.1.k", "embed>0.1.v"]),
        ({"d_mlp": 8, "norm": "layer", "bias": True}, ["mlp 0", "0.1>mlp 1", "mlp 1>logits"]),
        (
            {"mixers": ("gru", "mamba"), "norm": "layer"},
            ["ssm 0>ssm 1", "embed>ssm 1", "ssm 0>logits"],
        ),
    ],
)
@torch.no_grad()
def test_the_views_and_switches_agree_with_the_toolkit(settings, off, tmp_path, open_page):
    run = untrained(TASKS["two numbers"], layers=2, **settings)
    page = open_page(page_of(run, tmp_path / "r.html", example=[5, 8]))
    tokens = run.task.encode([[5, 8]])
    seen = """(off) => {
      const [view] = liveTasks, { switches, live } = view;
      live.change({ off: off.join(",") });
      const { sent } = switches.without(off, false), { trace } = view;
      const looks = switches.parts.map((part) => switches.looks(trace, part, 3)).filter(Boolean);
      const shares = switches.shares(trace, 3, 0, 1, sent).map(({ share }) => share);
      return [trace.logits.map((row) => [...row]), looks.map((row) => [...row]), shares];
    }"""
    _, looks, shares = page.evaluate(seen, [])
    if "mixers" in settings:
        expected = [interp.implicit_attention(run, tokens, layer).values[:, 3] for layer in (0, 1)]
    else:
        expected = [x.values[0, :, 3] for x in interp.cache(run, tokens, "pattern").values()]
    np.testing.assert_allclose(looks, torch.cat(expected), atol=1e-4)
    direct = interp.attribute_logits(run, tokens, interp.logit_difference(0, 1)).values[0]
    np.testing.assert_allclose(shares, direct[: len(shares)], atol=1e-3)

    graph = Graph(run.model)
    reference = run.task.solved(samples.sample(run.task, "training").inputs)[0]
    means = interp.mean_activations(run, reference, *graph.sites)
    kept = graph.every & ~graph.mask_of(name.split(">") for name in off if ">" in name)
    kept[[graph.senders.index(name) for name in off if ">" not in name]] = False
    circuit = CircuitModel(graph, kept, {site: means[site].values[None] for site in graph.sites})
    logits, _, shares = page.evaluate(seen, off)
    np.testing.assert_allclose(logits, circuit(tokens)[0], atol=1e-3)
    assert np.abs(logits - run.model(tokens)[0].numpy()).max() > 0.01
    # The last share is what no part explains, and without biases there is none.
    assert len(shares) == len(direct) or "norm" in settings


def test_typing_switching_and_going_back(largest, open_page):
    run, _, path = largest
    page = open_page(path)
    assert answer(page) == "7"
    assert enter(page, "[1, 4, 6, 0, 2]") == "6"
    assert "verified on every input" in page.locator(".judgement").inner_text()

    page.get_by_label("What is off carries").select_option("zero")
    for head in range(3):
        page.get_by_role("switch", name=f"head 0.{head}").click()
    page.get_by_role("switch", name="head 0.3").press("Space")
    ablated = interp.ablate(run, "z")(run.task.encode([[1, 4, 6, 0, 2]]))[0, -1].argmax()
    assert answer(page) == run.task.output_vocabulary[ablated] != "6"
    assert page.locator(".judgement").inner_text() == "Wrong: the right answer is 6."

    linked = open_page(path)
    linked.goto(page.url)
    linked.reload()
    assert answer(linked) == answer(page)
    assert linked.get_by_role("switch", checked=False).count() == 4

    page.get_by_role("button", name="Switch all on").click()
    page.get_by_role("switch", name="edge from 0.0 to logits").press("Enter")
    assert page.locator(".switched button").all_inner_texts() == ["0.0 → logits ×"]
    page.evaluate("history.go(-8)")
    page.get_by_text("Nothing is off").wait_for()
    assert (answer(page), page.get_by_label("Input").input_value()) == ("7", "3 7 2 5 1")


def test_a_position_is_chosen_by_mouse_and_keyboard(largest, open_page):
    page = open_page(largest[2])
    page.get_by_role("button", name="7, position 3").click()
    assert page.get_by_text("The model writes nothing at this position").is_visible()
    page.keyboard.press("ArrowRight")
    assert page.get_by_text("Where position 4 (SEP) looks").is_visible()
    page.keyboard.press("End")
    assert page.locator(".likeliest .name").first.inner_text() == "7"


def test_a_closest_call_loads_from_the_table(largest, open_page):
    _, verdict, path = largest
    page, case = open_page(path), verdict.closest[7]
    page.locator(".loadable").get_by_role("button", name=str(case.input)).click()
    assert page.get_by_label("Input").input_value() == " ".join(map(str, case.input))
    assert answer(page) == str(case.got)
    assert f"by {case.margin:.2f}" in page.locator(".shares figcaption").inner_text()


def test_only_a_known_answer_is_judged(tmp_path, open_page):
    run = untrained(TASKS["two numbers"])
    verdict = pellucid.verify(run)
    page, worst = open_page(page_of(run, tmp_path / "r.html", verdict)), verdict.counterexamples[0]
    page.locator(".cases button").first.click()
    assert answer(page) == str(worst.got)
    assert (
        page.locator(".judgement").inner_text() == f"Wrong: the right answer is {worst.expected}."
    )
    listed = [case.input for case in verdict.counterexamples]
    enter(page, next(f"{a} 0" for a in range(30) if [a, 0] not in listed))
    assert "not checked" in page.locator(".judgement").inner_text()


def test_bad_input_gets_one_line_and_the_view_stays(largest, open_page):
    page = open_page(largest[2])
    enter(page, "1 2 3 4 8")
    view, address = page.locator(".attention").inner_html(), page.url
    markup = "<img/src/onerror>"
    for text, cause in [("1 2 3", "3 values"), ("1 2 3 4 10", "“10”"), (f"1 {markup}", markup)]:
        assert enter(page, text) == "8"
        line = page.get_by_role("alert").inner_text()
        assert cause in line and "a list of 5 values from 0 to 9" in line
        assert (page.locator(".attention").inner_html(), page.url) == (view, address)
    for name in ("input", "off"):
        page.goto(f"{largest[2].as_uri()}#{name}={quote(markup)}")
        page.reload()
        assert markup in page.get_by_role("alert").inner_text() and answer(page) == "7"
    assert page.locator("img").count() == 0
    assert enter(page, "0 0 0 0 1") == "1" and not page.get_by_role("alert").inner_text()


def test_the_page_passes_the_audit(largest, audit):
    audit(largest[2])


def test_it_runs_in_a_notebooks_frame(largest, tmp_path, open_page):
    (tmp_path / "cell.html").write_text(framed(largest[2].read_text("utf-8")), "utf-8")
    frame = open_page(tmp_path / "cell.html").frame_locator("iframe")
    frame.get_by_label("Input").fill("1 2 6 4 5")
    frame.get_by_role("button", name="Run").click()
    assert answer(frame) == "6"


def test_a_model_with_no_task_runs_on_token_numbers(largest, tmp_path, open_page):
    task = largest[0].task
    bare = BareSettings(tokens=len(task.vocabulary), outputs=len(task.vocabulary), context=12)
    run = dataclasses.replace(largest[0], task=bare.build())
    section = live.section(live.measure_bare(run, torch.tensor([[1, 2]])))
    page = open_page(Report("", blocks=[section]).save(tmp_path / "r.html"))
    assert json.loads(enter(page, "10 3 11")) == run.task.predict(run.model, ["10 3 11"]).output


def test_a_model_that_cannot_run_in_the_page_gets_the_command(largest, monkeypatch):
    run, verdict, _ = largest
    edited = as_run(interp.ablate(run, "z", head=0))
    assert "edits or code" in live.measure(edited, verdict.closest[0], verdict).advice
    monkeypatch.setattr(portable, "MOST_IN_A_PAGE", 1000)
    advice = live.section(live.measure(run, verdict.closest[0], verdict)).text
    assert advice.endswith('`pellucid explain zoo:max-1digit --input "..."`')
