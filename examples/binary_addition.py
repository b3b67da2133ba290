"""Binary sums, as a small GPT-2 was trained to write them: `BOS 1 1 + 1 SEP`, then `1 0 0 EOS`."""

import pellucid


def bits(number):
    return [int(bit) for bit in f"{number:b}"]


@pellucid.task(
    inputs=dict.fromkeys("ab", pellucid.Slot(range(2), length=range(1, 21))),
    answer=pellucid.Slot(range(2), length=range(1, 22)),
    constraint=lambda a, b: all(term[0] == 1 or term == [0] for term in (a, b)),
    sample=lambda rng: [bits(rng.getrandbits(rng.randint(1, 10))) for _ in "ab"],
    layout="BOS a + b SEP answer EOS",
    tokens=[0, 1, "+", "BOS", "SEP", "EOS", "PAD"],
)
def add(a, b):
    """The sum of two numbers of up to twenty bits, of which samples have up to ten."""
    return bits(sum(int("".join(map(str, term)), 2) for term in (a, b)))
