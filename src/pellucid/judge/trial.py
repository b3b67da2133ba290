"""One comparison: an answer in float32 beside the reference in float64, with the same weights."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from math import inf
from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pellucid.judge import blame, rules
from pellucid.judge.exercise import Case, Change, Draw, Exercise

Tensors = dict[str, Tensor]

# An answer may be off by this share of the largest value, plus so many times the error that
# float32 causes in the reference itself. The second term grows where a case is ill-conditioned.
_RELATIVE_ERROR = 2e-5
_ROUNDING_ERRORS = 30
# Large inputs are there to show overflow and clamping. Right answers round them quite differently.
_RELATIVE_ERROR_IF_EXTREME = 1e-2


def drawing(seed: int) -> Draw:
    generator = torch.Generator().manual_seed(seed)
    return lambda *shape: torch.randn(shape, generator=generator)


def gap(got: Tensor, expected: Tensor) -> float:
    """The largest difference, which is infinite for another shape or a NaN."""
    if got.shape != expected.shape:
        return inf
    return size((got - expected).nan_to_num(inf, inf, inf))


def size(*tensors: Tensor) -> float:
    return max((t.abs().max().item() for t in tensors if t.numel()), default=0.0)


class Trial:
    """Runs the answer on one case. Raises `Fault` only for what no other case could mend."""

    def __init__(self, exercise: Exercise, answer: Any, case: Case) -> None:
        self.exercise = exercise
        self.answer = answer
        self.case = case
        self.settings = exercise.settings(case) if exercise.settings else {}
        self.inputs = exercise.inputs(case, drawing(0))
        self.weights: Tensors = {}
        self.outputs: Tensors = {}
        self.gradients: Tensors = {}
        """Those that exist, by the name of the input or weight."""
        self.error: blame.Fault | None = None
        self.overwritten: list[str] = []
        try:
            self._run_answer()
        except blame.Fault:
            raise
        except NotImplementedError as error:  # No other shape will fare better.
            raise blame.raised(error) from None
        except (Exception, SystemExit) as error:
            # A wrong signature, or a backward pass, fails on no line of the student's.
            method = "forward" if self.weights else "__init__"
            self.error = blame.raised(error, blame.definition(answer, method))
            if self.outputs:
                self.error.says = f"The backward pass fails. {self.error.says}"
                self.error.hint = "Look for an operation in place, such as `/=` or `mul_`."
        self.wrong_outputs: list[str] = []
        self.wrong_gradients: list[str] = []
        if self.outputs:
            self._compare()

    @property
    def failure(self) -> str:
        """The kind of failure, or nothing."""
        found = {
            "output": self.wrong_outputs,
            "exception": self.error,
            "input": self.overwritten,
            "gradient": self.wrong_gradients,
        }
        return next((kind for kind, evidence in found.items() if evidence), "")

    def on(self, case: Case) -> "Trial":
        return Trial(self.exercise, self.answer, case)

    def mistaken(self, *changes: Change) -> Tensors:
        """What the reference gives with these changes."""
        with torch.no_grad():
            return self._run_reference(self._exact, changes)

    def describe(self) -> str:
        """The call, as a student would make it again."""
        words = [f"{name}={value}" for name, value in self.settings.items()]
        for name, value in self.inputs.items():
            is_tensor = isinstance(value, Tensor)
            words.append(f"{name} {tuple(value.shape)}" if is_tensor else f"{name}={value}")
        if self.case.magnitude != 1:
            words.append(f"values of size {self.case.magnitude:g}")
        if self.case.offset:
            words.append(f"values around {self.case.offset:g}")
        return ", ".join(words)

    def _run_answer(self) -> None:
        forward, weights = rules.build(self.exercise, self.answer, self.case)
        if self.case.reused:
            for earlier in (self.case.but(batch=self.case.batch + 1), self.case):
                self.exercise.drive(forward, *self.exercise.inputs(earlier, drawing(1)).values())
        # Small or zero starting weights would hide mistakes, so the answer is given new ones.
        # With inputs of zero the biases are zero too, so that the projections are.
        draw, bias_spread = drawing(2), 0.5 if self.case.magnitude else 0.0
        for name, weight in weights.items():
            spread = weight.shape[-1] ** -0.5 if weight.ndim == 2 else bias_spread
            self.weights[name] = draw(*weight.shape) * spread
            weight.detach().copy_(self.weights[name])

        leaves = self._leaves(torch.float32)
        # Autograd would refuse a write to a leaf, in words that do not name the mistake.
        copies = _each_once(torch.clone, {k: v for k, v in leaves.items() if k in self.inputs})
        with rules.Forbidding(self.exercise.forbidden):
            outputs = self.exercise.drive(forward, *(self.inputs | copies).values())
        rules.require_tensors(outputs, self.answer)
        self.outputs = {name: t.detach().double() for name, t in outputs.items()}
        self.overwritten = [name for name, t in copies.items() if gap(t, leaves[name]) > 0]
        self.gradients = _gradients(outputs, leaves | weights)

    def _compare(self) -> None:
        self._exact = self._leaves(torch.float64)
        self.expected = self._run_reference(self._exact)
        self.expected_gradients = _gradients(self.expected, self._exact)
        single = self._leaves(torch.float32)
        rounded = self._run_reference(single)

        self.tolerances = {
            name: self._tolerance(exact, rounded[name], size(exact))
            for name, exact in self.expected.items()
        }
        self.wrong_outputs = [
            name
            for name, exact in self.expected.items()
            if gap(self.outputs[name], exact) > self.tolerances[name]
        ]
        # Some gradients are zero but for rounding, so all are measured against the largest.
        scale = max(1.0, size(*self.expected_gradients.values()))
        for name, rough in _gradients(rounded, single).items():
            exact = self.expected_gradients[name]
            got = self.gradients.get(name, torch.zeros_like(exact))
            if gap(got, exact) > self._tolerance(exact, rough, scale):
                self.wrong_gradients.append(name)

    def _leaves(self, dtype: torch.dtype) -> Tensors:
        tensors = {k: v for k, v in (self.inputs | self.weights).items() if isinstance(v, Tensor)}
        return _each_once(lambda t: t.to(dtype, copy=True).requires_grad_(), tensors)

    def _run_reference(self, leaves: Tensors, changes: Iterable[Change] = ()) -> Tensors:
        given = {name: leaves.get(name, value) for name, value in self.inputs.items()}
        given |= self.settings
        for name in self.exercise.projections(self.case):
            weight, bias = leaves[f"{name}.weight"], leaves.get(f"{name}.bias")
            given[name] = partial(F.linear, weight=weight, bias=bias)
        for change in changes:
            given |= change(SimpleNamespace(**given)) if callable(change) else change
        inputs = [given.pop(name) for name in self.inputs]
        return self.exercise.drive(partial(self.exercise.reference, **given), *inputs)

    def _tolerance(self, exact: Tensor, rounded: Tensor, scale: float) -> float:
        share = _RELATIVE_ERROR_IF_EXTREME if self.case.extreme else _RELATIVE_ERROR
        return share * scale + _ROUNDING_ERRORS * gap(rounded, exact)


def _each_once(function: Callable[[Tensor], Tensor], tensors: Tensors) -> Tensors:
    """Map over tensors, keeping one that is given under several names as one."""
    mapped = {id(tensor): function(tensor) for tensor in tensors.values()}
    return {name: mapped[id(tensor)] for name, tensor in tensors.items()}


def _gradients(outputs: Tensors, leaves: Mapping[str, Tensor]) -> Tensors:
    """Of a random mix of the outputs: a plain sum would miss all that a softmax does."""
    draw = drawing(3)
    loss = torch.stack([(t * draw(*t.shape)).sum() for t in outputs.values()]).sum()
    leaves = {name: leaf for name, leaf in leaves.items() if leaf.requires_grad}
    if not loss.requires_grad:
        return {}
    found = torch.autograd.grad(loss, list(leaves.values()), allow_unused=True)
    return {name: grad for name, grad in zip(leaves, found, strict=True) if grad is not None}
