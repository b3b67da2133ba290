"""The formats that serve every study."""

from pellucid.formats import transformer_lens
from pellucid.formats.transformers.writing import write as write_transformers
from pellucid.studies.study import Exporter

GENERAL_EXPORTS: dict[str, Exporter] = {
    "transformers": write_transformers,
    "transformer-lens": transformer_lens.write,
    "transformer-lens-4": transformer_lens.write_version_4,
}
