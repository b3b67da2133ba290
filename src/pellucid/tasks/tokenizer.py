"""Text to tokens and back, for an imported model that came with a `tokenizer.json`."""

from collections.abc import Sequence
from functools import cached_property

from pellucid.core.errors import InputError

TOKENIZER = "tokenizer.json"
_HALF_A_CHARACTER = "\N{REPLACEMENT CHARACTER}"


class Tokenizer:
    """The file is data for the `tokenizers` library, which runs no code from it.

    Args:
        text: The contents of the file.
        size: How many tokens the model has, which may be more or fewer than the file's.
        source: What to call the file in a refusal.
    """

    def __init__(self, text: str, size: int, source: object = TOKENIZER) -> None:
        import tokenizers  # Only a model of text pays for this.

        try:
            self._inner = tokenizers.Tokenizer.from_str(text)
        except Exception as error:  # The library raises the base class.
            raise InputError(f"{source} is damaged ({error}); restore it from a copy") from None
        # Either would silently change a prompt.
        self._inner.no_truncation()
        self._inner.no_padding()
        self._size = size

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Each text's tokens, with any that the tokenizer adds, such as one to begin with."""
        try:
            rows = [encoding.ids for encoding in self._inner.encode_batch_fast(list(texts))]
        except Exception as error:
            raise InputError(f"the tokenizer cannot read this text ({error}); change it") from None
        for token in (token for row in rows for token in row if token >= self._size):
            raise InputError(
                f"the tokenizer has {self._inner.id_to_token(token)!r}, but the model does not; "
                "leave it out of the text"
            )
        return rows

    def continuation(self, prompt: Sequence[int], tokens: Sequence[int]) -> str:
        """The text that some tokens add to a prompt."""
        before, whole = self._decode([prompt, [*prompt, *tokens]])
        return whole.removeprefix(before)

    @cached_property
    def labels(self) -> list[str]:
        """Each token as it reads in the middle of a text, such as `" Mary"`. No two are alike.

        One that is no text by itself, such as a part of a character, has its number in angle
        brackets.
        """
        names = [self._inner.id_to_token(token) or "" for token in range(self._size)]
        # Some decoders drop the space before a first word, so each token is read after another.
        lead = [] if self._inner.decoder is None else self._plain_token()
        before, *texts = self._decode([lead, *([*lead, token] for token in range(self._size))])
        labels, taken = [""] * self._size, {""}
        # Of two with one text, such as `A` and the byte `<0x41>`, the shorter name is the real one.
        for token in sorted(range(self._size), key=lambda token: len(names[token])):
            label = texts[token].removeprefix(before)
            if label in taken or _HALF_A_CHARACTER in label:
                label = f"<{token}>"
            labels[token] = label
            taken.add(label)
        return labels

    def _plain_token(self) -> list[int]:
        found = map(self._inner.token_to_id, "a0")
        return [token for token in found if token is not None][:1]

    def _decode(self, rows: Sequence[Sequence[int]]) -> list[str]:
        return self._inner.decode_batch(rows, skip_special_tokens=False)


def of_words(labels: Sequence[str]) -> str:
    """The `tokenizer.json` that reads these tokens, with spaces between them."""
    import tokenizers

    numbers = {label: number for number, label in enumerate(labels)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(numbers))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return tokenizer.to_str()
