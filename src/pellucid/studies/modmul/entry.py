"""The challenge's interface around the runner. `export` makes this the end of `model.py`."""

from pathlib import Path

from modchallenge.interface.base_model import ModularMultiplicationModel
from safetensors.numpy import load_file

from pellucid.studies.modmul.automaton import extract
from pellucid.studies.modmul.digits import Bits, from_decimal, to_bits
from pellucid.studies.modmul.runner import Runner


class Entry(ModularMultiplicationModel):
    whole_step: bool
    """Whether the cell has learned a whole Horner step. `export` sets it, on the last line."""

    def load(self, model_dir: str) -> None:
        weights = load_file(Path(model_dir) / "weights.safetensors")
        self.runner = Runner(extract(weights), self.whole_step)

    def preprocess_a(self, a: str) -> Bits:
        return to_bits(from_decimal(a))

    def preprocess_b(self, b: str) -> Bits:
        return to_bits(from_decimal(b))

    def preprocess_p(self, p: str) -> Bits:
        return to_bits(from_decimal(p))

    def predict_digits(self, a_enc: Bits, b_enc: Bits, p_enc: Bits) -> list[int]:
        return self.predict_digits_batch([(a_enc, b_enc, p_enc)])[0]

    def predict_digits_batch(self, inputs: list[tuple[Bits, Bits, Bits]]) -> list[list[int]]:
        return [list(bits) for bits in self.runner.multiply(inputs)]

    def max_batch_size(self) -> int:
        return 1024
