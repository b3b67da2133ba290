"""The fast exhaustive pass beside a plain batched forward pass, taking turns.

python benchmarks/verification.py [RUN]

The fast pass is timed on stretches of prefixes as a complete pass meets them, with its counting.
"""

import statistics
import sys
import time

import numpy as np
import torch

import pellucid
from pellucid.verification.fast import fast_checker

PREFIXES, PLAIN_INPUTS, TURNS = 2048, 50_000, 5

torch.set_grad_enabled(False)
run = pellucid.load(sys.argv[1] if sys.argv[1:] else "zoo:max-2digit")
domain, rng = run.task.domain, np.random.default_rng(0)
checker = fast_checker(run.task, run.model, domain)
order = checker.order(np.arange(domain.prefix_count))
tokens = run.task.answered(run.task.lists.uniform(PLAIN_INPUTS, rng))[:, :-1]

fast, plain = [], {512: [], 4096: []}
for start in rng.integers(len(order) - PREFIXES, size=TURNS):
    prefixes = domain.prefixes(order[start : start + PREFIXES])
    checker.tally(prefixes[:1])  # Its table of suffixes is made only ten times in a whole pass.
    began = time.perf_counter()
    fast.append(checker.tally(prefixes).checked / (time.perf_counter() - began))
    for size, rates in plain.items():
        began = time.perf_counter()
        for batch in tokens.split(size):
            run.model(batch)
        rates.append(PLAIN_INPUTS / (time.perf_counter() - began))

ours, theirs = statistics.median(fast), max(map(statistics.median, plain.values()))
print(f"plain forward pass, at its better batch size: {theirs:,.0f} inputs a second")
print(f"fast pass: {ours:,.0f} a second, {ours / theirs:.0f} times as many")
print(f"so {domain.size:,} inputs take {domain.size / ours / 60:.0f} minutes")
