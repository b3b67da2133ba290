"""Circuits of edges, on recall, on ARENA's sum model and on GPT-2.

python benchmarks/edges.py recall FOLDER     trains three seeds there, unless they are there
python benchmarks/edges.py sum RUN           checks a circuit on all 25,000,000 inputs
python benchmarks/edges.py scores RUN        times the scoring of GPT-2's edges
python benchmarks/edges.py prune RUN         prunes those to 2%, and tests them on other prompts
python benchmarks/edges.py lens RUN          plain scores, beside those of TransformerLens 4

The sum model's RUN is imported as examples/arena_sum.py says, and GPT-2's with
`pellucid import hf:openai-community/gpt2 --out RUN`.
"""

import argparse
import random
import resource
from collections import Counter
from pathlib import Path

import torch
from timing import command, timed

import pellucid
from pellucid import analysis, interp

EXAMPLES = Path(__file__).parents[1] / "examples"
NAMES = (
    "Mary John Tom Anna Paul Kate Mark Sam Rose Dan James Sarah David Laura Peter Emily Michael "
    "Alice Robert Lisa Kevin Amy Brian Susan Eric Rachel Jack Helen Chris Julia"
)
PLACES = ["store", "park", "school", "office", "station", "garden", "hospital", "restaurant"]
THINGS = ["drink", "book", "ring", "ball", "snack", "computer", "bone", "necklace"]
TEMPLATES = [
    "When {} and {} went to the {place}, {} gave a {thing} to",
    "Then, {} and {} were working at the {place}. {} decided to give a {thing} to",
    "After {} and {} arrived at the {place}, {} handed a {thing} to",
    "While {} and {} were at the {place}, {} passed a {thing} to",
]
PUBLISHED = {  # Wang et al. (2022).
    "name movers": ["9.6", "9.9", "10.0"],
    "inhibition heads": ["7.3", "7.9", "8.6", "8.10"],
    "negative name movers": ["10.7", "11.10"],
}


def indirect_objects(count, seed, templates=TEMPLATES):
    """Clean prompts, the same with three other names, and the metric."""
    rng, rows = random.Random(seed), []
    for _ in range(count):
        receiver, giver, *others = rng.sample(NAMES.split(), 5)
        template = rng.choice(templates)
        words = {"place": rng.choice(PLACES), "thing": rng.choice(THINGS)}
        clean = template.format(*rng.sample([receiver, giver], 2), giver, **words)
        rows.append((clean, template.format(*others, **words), f" {receiver}", f" {giver}"))
    clean, corrupted, right, wrong = map(list, zip(*rows, strict=True))
    return clean, corrupted, interp.logit_difference(right, wrong)


def peak_gigabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def recall(folder):
    study = EXAMPLES / "recall.py"
    for seed in range(3):
        if not (path := folder / f"recall{seed}").exists():
            pellucid.train(study, out=path, seed=seed)
        seconds, found = timed(analysis.circuit.measure, pellucid.load(path, study))
        roles = {name: head.role for name, head in found.heads.heads.items()}
        keys = [f"{a} → {b}" for a, b, _ in found.circuit.edges if b.endswith(".k")]
        print(
            f"seed {seed}: {roles}, {keys}; {len(found.circuit.edges)} edges are right on "
            f"{found.accuracy:.1%}, and random ones on {found.random_accuracy:.1%}; "
            f"{seconds:.1f} s of explain's {command('explain', path, '--study', study)[0]:.1f} s"
        )


def sums(path):
    run = pellucid.load(path, EXAMPLES / "arena_sum.py")
    pairs = run.task.pairs(256)
    for agree in (0.9, 0.99):
        circuit = interp.find_edges(run, pairs.clean, pairs.corrupted, pairs.metric, agree=agree)
        own = pellucid.evaluate(circuit).metrics["accuracy"]
        controls = [pellucid.evaluate(circuit.random(s)).metrics["accuracy"] for s in range(5)]
        print(f"agree={agree}: {circuit}\n  of 10,000 inputs {own:.2%}; random edges {controls}")
    seconds, verdict = timed(pellucid.verify, circuit)
    print(f"{verdict}\n{seconds:.0f} s", flush=True)


def scores(path):
    run = pellucid.load(path)
    for steps in (3, 0):
        seconds, edges = timed(interp.score_edges, run, *indirect_objects(100, 0), steps=steps)
        print(f"{steps=}: {len(edges):,} edges in {seconds:.1f} s and {peak_gigabytes():.2f} GB")


def prune(path):
    run, unseen = pellucid.load(path), indirect_objects(100, 2)
    seconds, circuit = timed(interp.find_edges, run, *indirect_objects(100, 0))
    print(f"{circuit}\n{seconds:.0f} s and {peak_gigabytes():.2f} GB. On other prompts:")
    largest = circuit.with_edges(circuit.all_edges[:649])
    for name, some in {"pruned": circuit, "largest": largest, "random": circuit.random()}.items():
        tested = some.test(*unseen)
        print(f"  {name}: {tested.circuit / tested.whole:.1%}. {tested}")
    sent = Counter(edge.sender for edge in circuit.edges)
    for kind, heads in PUBLISHED.items():
        print(f"Edges out of the {kind}:", {head: sent[head] for head in heads})
    between = [edge for edge in circuit.edges if edge.sender in PUBLISHED["inhibition heads"]]
    print("The inhibition heads' strongest:", [edge[:2] for edge in between[:8]])
    print(f"{len(circuit.parts)} of 156 heads and MLPs send an edge.")


def lens(path, count=4):
    """TransformerLens takes prompts of one length and one metric, and scores each position."""
    from name_movers import their_gpt2
    from transformer_lens.tools.analysis import attribution_patching as their

    run, bridge = pellucid.load(path), their_gpt2()
    clean, corrupted, _ = indirect_objects(count, 0, TEMPLATES[:1])
    right, wrong = (bridge.to_single_token(name) for name in (" Mary", " John"))
    tokens = [bridge.to_tokens(texts, prepend_bos=False) for texts in (clean, corrupted)]
    metric = interp.logit_difference(right, wrong)
    interp.score_edges(run, clean[:1], corrupted[:1], metric, steps=0)
    fast, edges = timed(interp.score_edges, run, clean, corrupted, metric, steps=0)
    slow, result = timed(
        their.attribution_patch,
        bridge,
        *tokens,
        lambda logits: logits[0, -1, right] - logits[0, -1, wrong],
        their.EdgeAttributionConfig(granularity="edge"),
    )
    summed = Counter()
    for (sender, receiver), score in result.edge_scores.items():
        summed[our_name(sender), our_name(receiver)] += score
    difference = max(abs(score - summed[sender, receiver]) for sender, receiver, score in edges)
    print(
        f"{count} pairs: TransformerLens {slow:.1f} s, Pellucid {fast:.2f} s, {slow / fast:.0f} "
        f"times. {len(summed):,} and {len(edges):,} edges, whose scores reach "
        f"{abs(edges[0].score):.2f} and differ by at most {difference:.0e}."
    )


def our_name(node):
    if node.kind in ("embed", "logits"):
        return node.kind
    if node.kind.startswith("mlp"):
        return f"mlp {node.layer}"
    head = f"{node.layer}.{node.head}"
    return head if node.kind == "attn_head_out" else f"{head}.{node.kind[0]}"


if __name__ == "__main__":
    parts = {"recall": recall, "sum": sums, "scores": scores, "prune": prune, "lens": lens}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("path", type=Path)
    arguments = parser.parse_args()
    print(f"{torch.get_num_threads()} threads")
    parts[arguments.part](arguments.path)
