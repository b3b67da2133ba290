"""Written after the decompiler's defaults were fixed, and decompiled once."""

import pellucid

WORD = pellucid.Slot("abcdefgh", length=range(2, 7))


@pellucid.task(
    inputs={"letters": WORD},
    answer=WORD,
    layout="BOS letters SEP answer EOS",
    settings={"train.steps": 500, "model.heads": 2},
)
def reverse(letters):
    """Two to six letters, backwards."""
    return letters[::-1]
