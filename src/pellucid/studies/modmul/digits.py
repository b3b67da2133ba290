"""Conversion between bases. Exported entries hold a copy of this file."""

Bits = bytes
"""A number, as one byte of 0 or 1 for each bit, most significant first."""

_FROM_TEXT = bytes.maketrans(b"01", b"\0\1")
_TO_TEXT = bytes.maketrans(b"\0\1", b"01")
# Python's limit on the length of a decimal string can be set as low as this.
_SAFE_DIGITS = 640


def from_decimal(text: str) -> int:
    """`int(text)` for a string of digits of any length."""
    value = 0
    for start in range(0, len(text), _SAFE_DIGITS):
        piece = text[start : start + _SAFE_DIGITS]
        value = value * 10 ** len(piece) + int(piece)
    return value


def to_bits(number: int) -> Bits:
    return format(number, "b").encode().translate(_FROM_TEXT)


def from_bits(bits: Bits) -> int:
    return int(bits.translate(_TO_TEXT), 2)
