"""Forward plus backward of one Mamba mixer, beside mambapy's with its parallel scan.

python benchmarks/mamba.py                  the standard sizes
python benchmarks/mamba.py 128,64,59 ...    any width,batch,length
python benchmarks/mamba.py --growth         ours alone, at ten times the length
"""

import argparse
import itertools
import statistics
import time

import torch
from mambapy.mamba import MambaBlock, MambaConfig

from pellucid.layers.mamba import MambaMixer

SIZES = [
    (width, batch, length)
    for width in (64, 128, 288)
    for batch, length in ((8, 59), (64, 59), (256, 59), (8, 1024))
]
GROWTH = [(128, 8, 1024), (128, 8, 10_240)]


def seconds(step, budget=0.5):
    """The median of as many runs as fill the budget."""
    runs = []
    while sum(runs) < budget:
        start = time.perf_counter()
        step()
        runs.append(time.perf_counter() - start)
    return statistics.median(runs)


def peak_megabytes(step):
    """The most that the tensors made by one step hold at once."""
    with torch.profiler.profile(profile_memory=True) as profile:
        step()
    events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    changes = (event.nbytes() for event in events if event.name() == "[memory]")
    return max(itertools.accumulate(changes)) / 1e6


def forward_and_backward(module, x):
    x = x.requires_grad_()
    d_out = torch.randn(*x.shape[:-1], getattr(module, "out_features", x.shape[-1]))
    return lambda: torch.autograd.grad(module(x), [x, *module.parameters()], d_out)


def floor(mixer, batch, length):
    """The time of the mixer's four large matrix products and their gradients, alone."""
    layers = (mixer.W_in, mixer.W_gate, mixer.W_select, mixer.W_out)
    steps = [forward_and_backward(f, torch.randn(batch, length, f.in_features)) for f in layers]
    return seconds(lambda: [step() and None for step in steps])


def compare(sizes):
    print("| width | batch | length | ours, ms | floor, ms | mambapy, ms | speed-up ", end="")
    print("| ours, MB | mambapy, MB |\n" + "| ---: " * 9 + "|")
    for width, batch, length in sizes:
        x, mixer = torch.randn(batch, length, width), MambaMixer(width)
        peer = MambaBlock(MambaConfig(width, n_layers=1, pscan=True))
        steps = [forward_and_backward(module, x) for module in (mixer, peer)]
        memory = [peak_megabytes(step) for step in steps]  # This also warms both up.
        ours, theirs = map(seconds, steps)
        print(
            f"| {width} | {batch} | {length} | {ours * 1e3:.1f} "
            f"| {floor(mixer, batch, length) * 1e3:.1f} | {theirs * 1e3:.0f} "
            f"| {theirs / ours:.1f} | {memory[0]:.0f} | {memory[1]:.0f} |",
            flush=True,
        )


def growth():
    for width, batch, length in GROWTH:
        step = forward_and_backward(MambaMixer(width), torch.randn(batch, length, width))
        memory = peak_megabytes(step)
        print(f"length {length}: {seconds(step, budget=2) * 1e3:.0f} ms, {memory:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=lambda text: tuple(map(int, text.split(","))))
    parser.add_argument("--growth", action="store_true")
    options = parser.parse_args()
    MambaMixer(16)(torch.randn(1, 1, 16)).sum().backward()  # Load the kernels.
    if options.growth:
        growth()
    else:
        compare(options.sizes or SIZES)
