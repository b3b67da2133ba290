"""Forward plus backward of the scan on a CUDA GPU, in bfloat16, beside state-spaces/mamba's kernel.

python benchmarks/gpu_scan.py                     the standard sizes
python benchmarks/gpu_scan.py 8,1024,576,16 ...   any batch,length,channels,states

The peer's column needs `pip install mamba-ssm`. Both sides compute the steps from their code, and
each is given its operands in the layout that its own mixer makes.
"""

import argparse
import importlib.util
import math

import torch
from timing import race

from pellucid.layers.scan import Operands, selective_scan

SIZES = [
    *((256, 59, 576, 16), (2048, 59, 192, 2), (64, 59, 288, 4)),
    *((8, 1024, 576, 16), (8, 2048, 1536, 16), (1, 8192, 1536, 16)),
]
CALLS = 10
"""How many are queued before each wait for the GPU."""


def operands(batch, length, channels, states, device):
    rank = math.ceil(channels / 32)
    with torch.device(device):
        x, gate = (torch.randn(batch, length, channels).bfloat16() for _ in range(2))
        selection = torch.randn(batch, length, rank + 2 * states).split([rank, states, states], -1)
        step = (torch.randn(channels, rank).T / rank, torch.randn(channels) - 4)
        A = -torch.arange(1.0, states + 1).repeat(channels, 1).T
        return Operands(x, gate, *selection, *step, A, torch.ones(channels))


def ours(given):
    return forward_and_backward(lambda *inputs: selective_scan(Operands(*inputs))[0], given)


def theirs(given):
    from mamba_ssm.ops.selective_scan_interface import selective_scan_fn

    def scan(x, gate, code, B, C, weight, bias, A, D):
        return selective_scan_fn(x, weight @ code, A, B, C, D, gate, bias, delta_softplus=True)

    halved = [tensor.mT.bfloat16().contiguous() for tensor in given[:6]]
    return forward_and_backward(scan, [*halved, given.step_bias, given.A.T, given.D])


def forward_and_backward(scan, inputs):
    inputs = [tensor.detach().requires_grad_() for tensor in inputs]
    d_out = torch.randn_like(inputs[0])

    def calls():
        for _ in range(CALLS):
            torch.autograd.grad(scan(*inputs), inputs, d_out)
        torch.get_device_module(d_out.device).synchronize()

    calls()  # The first compiles.
    return calls


def compare(sizes, device):
    sides = [ours, theirs] if importlib.util.find_spec("mamba_ssm") else [ours]
    print("| batch | length | channels | states | ours, ms | state-spaces/mamba, ms |")
    print("| ---: " * 6 + "|")
    for size in sizes:
        given = operands(*size, device)
        seconds, _ = race([side(given) for side in sides], seconds=1)
        cells = [f"{1e3 * each / CALLS:.2f}" for each in seconds]
        if len(cells) == 1:
            cells.append("not installed")
        print("|", " | ".join([*map(str, size), *cells]), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=lambda text: tuple(map(int, text.split(","))))
    parser.add_argument("--device", default="cuda")
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no CUDA GPU; for a CPU, see benchmarks/mamba.py")
    compare(options.sizes or SIZES, options.device)
