"""Multi-head attention (Vaswani et al. 2017, section 3.2)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pellucid.core.errors import InputError
from pellucid.core.taps import NO_TAP, Tap
from pellucid.layers.linear import Linear
from pellucid.layers.memory import Memory
from pellucid.layers.rotary import Rotary
from pellucid.layers.tracing import can_look, is_transformed

_PER_HEAD = "batch position head d_head"
_SCORES = "batch head query key"
_KEY_SITES = ("k", "v", "attn_scores", "pattern")


class MultiHeadAttention(nn.Module):
    """The one attention in every model.

    Args:
        d_model: The width of what it reads and writes.
        num_heads: How many heads it has.
        causal: Hide later keys, taking the queries to be the last positions.
        bias: Whether its four linear maps have biases.
        d_head: The size of a head, if it is not `d_model / num_heads`.
        num_kv_heads: If given, each key and value head serves a group of consecutive query heads.
        dropout: The share of the attention weights that are dropped in training.
        rotary: Turns queries and keys by their positions, after the sites `q` and `k`.

    Sites: `q`, `k`, `v`, `attn_scores`, `pattern`, `z`, and `result`, each head's output
    without `W_o`'s bias.
    """

    def __init__(
        self,
        d_model: int,
        num_heads: int,
        *,
        causal: bool = False,
        bias: bool = True,
        d_head: int | None = None,
        num_kv_heads: int | None = None,
        dropout: float = 0.0,
        rotary: Rotary | None = None,
    ) -> None:
        super().__init__()
        if num_heads < 1 or (not d_head and d_model % num_heads):
            raise InputError(f"{num_heads} heads do not divide a width of {d_model}; change one")
        self.num_heads = num_heads
        self.num_kv_heads = num_kv_heads or num_heads
        if num_heads % self.num_kv_heads:
            raise InputError(f"{num_kv_heads} key heads do not divide {num_heads} heads")
        self.d_head = d_head or d_model // num_heads
        self.causal = causal
        self.dropout = dropout
        self.rotary = rotary
        if rotary and not rotary.pairs(self.d_head):
            raise InputError("rotary positions turn pairs of numbers; make the heads wider")
        self.W_q = Linear(d_model, num_heads * self.d_head, bias)
        self.W_k = Linear(d_model, self.num_kv_heads * self.d_head, bias)
        self.W_v = Linear(d_model, self.num_kv_heads * self.d_head, bias)
        self.W_o = Linear(num_heads * self.d_head, d_model, bias)

    def forward(
        self,
        Q: Tensor,
        K: Tensor,
        V: Tensor,
        *,
        score_bias: Tensor | None = None,
        memory: Memory | None = None,
        tap: Tap = NO_TAP,
    ) -> Tensor:
        """Map `(batch, query, d_model)` to the same shape, given `(batch, key, d_model)` twice.

        `score_bias` broadcasts to `(batch, head, query, key)`; minus infinity masks a key, and so
        does False in a boolean one.
        With `memory`, the keys and values of earlier calls come before these.
        """
        q = tap("q", self._split(self.W_q(Q)), _PER_HEAD)
        if score_bias is not None and score_bias.dtype == torch.bool:
            score_bias = q.new_zeros(score_bias.shape).masked_fill(~score_bias, -torch.inf)
        plain = score_bias is None and memory is None and not (self.training or q.requires_grad)
        if plain and self._one_query(q, K) and not any(map(tap.wants, _KEY_SITES)):
            return self._merge(tap("z", self._attend_unprojected(q, K, V), _PER_HEAD), tap)
        k = tap("k", self._split(self.W_k(K)), _PER_HEAD)
        v = tap("v", self._split(self.W_v(V)), _PER_HEAD)
        if memory is not None and self in memory.kept:
            k, v = (torch.cat(both, -3) for both in zip(memory.kept[self], (k, v), strict=True))
        queries, keys = q.transpose(-3, -2), k.transpose(-3, -2)
        if self.rotary:
            queries, keys = self.rotary(queries, keys)
        z = self._attend(queries, keys, v.transpose(-3, -2), score_bias, tap)
        output = self._merge(tap("z", z.transpose(-3, -2), _PER_HEAD), tap)
        if memory is not None:
            memory.kept[self] = (k, v)
        return output

    def _attend(self, q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, tap: Tap) -> Tensor:
        queries, keys = q.shape[-2], k.shape[-2]
        written_out = tap.wants("attn_scores") or tap.wants("pattern") or not _fuses(q, k)
        # Told that a square is causal, the fused kernel needs no mask, and skips the future.
        square = self.causal and queries == keys and bias is None and not written_out
        if self.causal and queries > 1 and not square:
            future = q.new_full((queries, keys), -torch.inf).triu(keys - queries + 1)
            bias = future if bias is None else bias + future

        dropout = self.dropout if self.training else 0.0
        if written_out:
            return attend(q, k, v, bias, dropout, tap)
        grouped = self.num_kv_heads != self.num_heads
        return F.scaled_dot_product_attention(q, k, v, bias, dropout, square, enable_gqa=grouped)

    def _one_query(self, q: Tensor, K: Tensor) -> bool:
        plain = self.num_kv_heads == self.num_heads and not self.rotary
        return plain and q.ndim == 4 and q.shape[1] == 1 and len(K) == len(q) and K.shape[1] > 3

    def _attend_unprojected(self, q: Tensor, K: Tensor, V: Tensor) -> Tensor:
        """For one query it is cheaper to take it back through `W_k`, and to apply `W_v` after
        mixing, than to project every position. The keys' bias cancels in the softmax."""
        W_k, W_v = (W.weight.unflatten(0, (self.num_heads, -1)) for W in (self.W_k, self.W_v))
        probes = (q[:, 0].transpose(0, 1) / self.d_head**0.5) @ W_k
        mixed = (probes.transpose(0, 1) @ K.mT).softmax(-1) @ V
        z = (mixed.transpose(0, 1) @ W_v.mT).transpose(0, 1)[:, None]
        return z if self.W_v.bias is None else z + self._split(self.W_v.bias)

    def _split(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (-1, self.d_head))

    def _merge(self, z: Tensor, tap: Tap) -> Tensor:
        if not tap.wants("result"):
            return self.W_o(z.flatten(-2))
        result = torch.einsum("...hd,mhd->...hm", z, self._split(self.W_o.weight))
        output = tap("result", result, "batch position head d_model").sum(-2)
        return output if self.W_o.bias is None else output + self.W_o.bias


def _fuses(q: Tensor, k: Tensor) -> bool:
    """Whether to use PyTorch's fused kernel.

    On a CPU, its backward pass has a cost per head that short inputs feel. Below 400
    multiplications a head, though, PyTorch's batched product is slower still.
    """
    if torch.compiler.is_exporting():  # Asking for a size would fix it in the graph.
        return True
    if is_transformed():
        return False
    keys = k.shape[-2]
    is_short = keys <= 32 and q.shape[-2] * q.shape[-1] * keys >= 400
    return not (q.is_cpu and q.requires_grad and is_short)


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    score_bias: Tensor | None = None,
    dropout: float = 0.0,
    tap: Tap = NO_TAP,
) -> Tensor:
    """Equation 1 written out, on `(batch, head, position, d_head)`. The fused kernel equals it."""
    if (group := q.shape[-3] // k.shape[-3]) > 1:
        k, v = k.repeat_interleave(group, -3), v.repeat_interleave(group, -3)
    scores = q @ k.mT / q.shape[-1] ** 0.5
    if score_bias is not None:
        scores = scores + score_bias
    scores = tap("attn_scores", scores, _SCORES)
    blind = None if score_bias is None else score_bias.isneginf().all(-1, keepdim=True)
    if blind is not None and (not can_look() or blind.any()):
        # A query with every key masked, such as padding, reads nothing rather than NaN.
        pattern = scores.masked_fill(blind, 0).softmax(-1).masked_fill(blind, 0)
    else:
        pattern = scores.softmax(-1)
    pattern = tap("pattern", pattern, _SCORES)
    return F.dropout(pattern, dropout) @ v
