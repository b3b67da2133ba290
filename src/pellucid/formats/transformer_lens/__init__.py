"""The state dicts of TransformerLens 3 and 4, read and written without it."""

from pellucid.formats.transformer_lens.reading import holds, read
from pellucid.formats.transformer_lens.variants import Named
from pellucid.formats.transformer_lens.writing import write, write_version_4

__all__ = ["Named", "holds", "read", "write", "write_version_4"]
