"""The commonest letter, as a small GPT-2 was trained to give it: `BOS b a b SEP`, then `b`."""

from statistics import mode, multimode
from string import ascii_lowercase

import pellucid


@pellucid.task(
    inputs={"letters": pellucid.Slot(ascii_lowercase, length=range(1, 51))},
    answer=ascii_lowercase,
    constraint=lambda letters: len(multimode(letters)) == 1,
    layout="BOS letters SEP answer",
    tokens=[*ascii_lowercase, "BOS", "SEP", "EOS", "PAD"],
)
def majority(letters):
    """The commonest of up to 50 letters."""
    return mode(letters)
