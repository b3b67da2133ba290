"""Right answers to every exercise, and small edits that make them wrong."""

from textwrap import dedent

HEADER = "import math\nimport torch\nimport torch.nn.functional as F\nfrom torch import nn\n"

_ATTEND = """
def attend(q, k, v, hidden=None):
    scores = q @ k.transpose(-2, -1) / math.sqrt(q.shape[-1])
    if hidden is not None:
        scores = scores.masked_fill(hidden, -math.inf)
    return scores.softmax(-1) @ v
"""
_FUSED = """
def attend(q, k, v, hidden=None):
    return F.scaled_dot_product_attention(q, k, v, None if hidden is None else ~hidden)
"""
_HEADS = """
class {name}(nn.Module):
    def __init__(self, d_model, num_heads, num_kv_heads=None):
        super().__init__()
        self.d = d_model // num_heads
        self.group = num_heads // (num_kv_heads or num_heads)
        self.W_q = nn.Linear(d_model, d_model)
        self.W_k = nn.Linear(d_model, d_model // self.group)
        self.W_v = nn.Linear(d_model, d_model // self.group)
        self.W_o = nn.Linear(d_model, d_model)

    def split(self, x):
        return x.view(len(x), x.shape[1], -1, self.d).transpose(1, 2)

    def merge(self, z):
        return z.transpose(1, 2).reshape(len(z), z.shape[2], -1)
"""
_MHA = (
    _HEADS.format(name="MultiHeadAttention")
    + """
    def forward(self, Q, K, V):
        q, k, v = self.split(self.W_q(Q)), self.split(self.W_k(K)), self.split(self.W_v(V))
        return self.W_o(self.merge(attend(q, k, v)))
"""
)
_GQA = (
    _HEADS.format(name="GroupedQueryAttention")
    + """
    def forward(self, x):
        k, v = (self.split(W(x)).repeat_interleave(self.group, 1) for W in (self.W_k, self.W_v))
        return self.W_o(self.merge(attend(self.split(self.W_q(x)), k, v)))
"""
)
_CACHE = (
    _HEADS.format(name="KVCacheAttention")
    + """
    def forward(self, x, cache=None):
        q, k, v = (self.split(W(x)) for W in (self.W_q, self.W_k, self.W_v))
        if cache is not None:
            k, v = torch.cat([cache[0], k], 2), torch.cat([cache[1], v], 2)
        past = k.shape[2] - q.shape[2]
        hidden = torch.ones(q.shape[2], k.shape[2]).triu(past + 1).bool()
        return self.W_o(self.merge(attend(q, k, v, hidden))), (k, v)
"""
)

RIGHT = {
    "softmax": [
        """
        def softmax(x, dim=-1):
            e = (x - x.max(dim, keepdim=True).values).exp()
            return e / e.sum(dim, keepdim=True)
        """,
        """
        def my_softmax(x, dim=-1):
            return (x - x.logsumexp(dim, keepdim=True)).exp()
        """,
    ],
    "layernorm": [
        """
        def layer_norm(x, gamma, beta, eps=1e-5):
            mean = x.mean(-1, keepdim=True)
            var = x.var(-1, keepdim=True, unbiased=False)
            return gamma * (x - mean) / torch.sqrt(var + eps) + beta
        """,
        """
        def layer_norm(x, gamma, beta, eps=1e-5):
            var, mean = torch.var_mean(x, -1, correction=0, keepdim=True)
            return torch.addcmul(beta, (x - mean) * (var + eps).rsqrt(), gamma)
        """,
    ],
    "rmsnorm": [
        """
        def rms_norm(x, weight, eps=1e-6):
            return x / torch.sqrt(x.pow(2).mean(-1, keepdim=True) + eps) * weight
        """,
        """
        def rms_norm(x, weight, eps=1e-6):
            squares = torch.einsum("...d,...d->...", x, x)[..., None]
            return weight * x * (squares / x.shape[-1] + eps) ** -0.5
        """,
    ],
    "patches": [
        """
        def cut_patches(images, p):
            b, c, h, w = images.shape
            tiles = images.view(b, c, h // p, p, w // p, p).permute(0, 2, 4, 1, 3, 5)
            return tiles.reshape(b, -1, c * p * p)
        """,
        """
        def cut_patches(images, patch_size):
            return F.unfold(images, patch_size, stride=patch_size).mT
        """,
    ],
    "attention": [
        _ATTEND + "scaled_dot_product_attention = attend",
        """
        def attention(Q, K, V):
            weights = torch.einsum("bqd,bkd->bkq", Q * Q.shape[-1] ** -0.5, K).softmax(1)
            return torch.bmm(weights.mT, V)
        """,
    ],
    "causal-attention": [
        _ATTEND
        + "def causal_attention(Q, K, V):\n"
        + "    return attend(Q, K, V, torch.ones(Q.shape[1], Q.shape[1]).triu(1).bool())",
        _ATTEND
        + "def causal_attention(Q, K, V):\n"
        + "    ends = range(1, Q.shape[1] + 1)\n"
        + "    return torch.cat([attend(Q[:, t - 1 : t], K[:, :t], V[:, :t]) for t in ends], 1)",
    ],
    "mha": [_ATTEND + _MHA, _FUSED + _MHA],
    "gqa": [_ATTEND + _GQA, _FUSED + _GQA],
    "kv-cache": [_ATTEND + _CACHE, _FUSED + _CACHE],
    "selective-scan": [
        """
        def selective_scan(x, delta, A, B, C, D):
            h, ys = torch.zeros(len(x), *A.shape), []
            for t in range(x.shape[1]):
                d = delta[:, t, :, None]
                h = torch.exp(d * A) * h + d * B[:, t, None] * x[:, t, :, None]
                ys.append((h * C[:, t, None]).sum(-1))
            return torch.stack(ys, 1) + D * x
        """,
        """
        def selective_scan(x, delta, A, B, C, D):
            a, b = (delta[..., None] * A).exp(), torch.einsum("btc,btn->btcn", delta * x, B)
            for n in (2**i for i in range(x.shape[1].bit_length())):
                b = torch.cat([b[:, :n], b[:, n:] + a[:, n:] * b[:, :-n]], 1)
                a = torch.cat([a[:, :n], a[:, n:] * a[:, :-n]], 1)
            return torch.einsum("btcn,btn->btc", b, C) + D * x
        """,
    ],
}
RIGHT = {name: [HEADER + dedent(text) for text in texts] for name, texts in RIGHT.items()}

_SCALE = "math.sqrt(q.shape[-1])"
_SOFTMAX = "scores.softmax(-1)"
_CLAMPED = ("large ones", _SOFTMAX, "scores.clamp(-1e3, 1e3).softmax(-1)")
_MASKS = [
    ("large ones", "-math.inf", "-1e3"),
    ("not for zeros", "masked_fill(hidden,", "masked_fill(scores * ~hidden == 0,"),
]
_RETURN = "return self.W_o(self.merge(attend(q, k, v)))"

# Words of the diagnosis, then pairs of old and new text in the exercise's first right answer.
WRONG = {
    "softmax": [
        ("large ones", " - x.max(dim, keepdim=True).values", ""),
        ("large ones", "x.max(dim, keepdim=True).values", "x.max()"),
        ("wrong axis", "(dim,", "(-1,"),
        ("whole tensor", "x.max(dim, keepdim=True).values", "0", "sum(dim, keepdim=True)", "sum()"),
        ("not normalised", " / e.sum(dim, keepdim=True)", ""),
        ("loses its axis", "e.sum(dim, keepdim=True)", "e.sum(dim)"),
        ("not allowed, at line 8", "e / e.sum(dim, keepdim=True)", "F.softmax(x, dim)"),
        ("not allowed", "e / e.sum(dim, keepdim=True)", "F.softmin(-x, dim)"),
        ("not allowed", "e / e.sum(dim, keepdim=True)", "torch.special.log_softmax(x, dim).exp()"),
        ("values of the output are wrong", "(dim,", "(dim - (dim > 0),"),
    ],
    "layernorm": [
        ("n - 1", ", unbiased=False", ""),
        ("outside the square root", "sqrt(var + eps)", "sqrt(var).add(eps)"),
        ("n - 1 instead of n. Also: `eps`", ", unbiased=False", "", "var + eps)", "var).add(eps)"),
        ("left out", " + eps", ""),
        ("wrong axis", "(-1,", "(0,"),
        ("mean is not subtracted", "(x - mean)", "x"),
        ("`beta` is not added", " + beta", ""),
        ("near zero", "x.var(-1, keepdim=True, unbiased=False)", "(x*x).mean(-1, True) - mean**2"),
        ("not allowed", "gamma * (x - mean)", "F.layer_norm(x, gamma.shape)"),
        ("not allowed", "(x - mean)", "F.instance_norm(x.flatten(0, -2)[None]).view_as(x)"),
        ("not allowed", "(x - mean)", "F.batch_norm(x, None, None, training=True)"),
        ("not allowed", "(x - mean)", "torch.native_layer_norm(x, beta.shape, None, None, 1)[0]"),
    ],
    "rmsnorm": [
        ("summed", ".mean(", ".sum("),
        ("square root is missing", "torch.sqrt", ""),
        ("mean is subtracted", "x.pow(2).mean(-1,", "x.var(-1, unbiased=False,"),
        ("`weight` is not applied", " * weight", ""),
        ("constant", "+ eps", "+ 1e-6"),
        ("not for zeros", " * weight", " * weight + (x == 0)"),
    ],
    "patches": [
        ("without bringing", ".permute(0, 2, 4, 1, 3, 5)", ""),
        ("column by column", "0, 2, 4,", "0, 4, 2,"),
        ("within each", "1, 3, 5", "3, 5, 1"),
        ("square images", "w // p", "h // p"),
        ("shape of the output", "-1, c * p * p", "-1, c, p, p"),
    ],
    "attention": [
        ("scale is missing", _SCALE, "1"),
        ("wrong axis", _SOFTMAX, "scores.softmax(1)"),
        ("K and V are swapped", "attend(q, k, v,", "attend(q, v, k,"),
        ("scale is wrong", _SCALE, "math.sqrt(v.shape[-1])"),
        ("not allowed", f"{_SOFTMAX} @ v", "F.scaled_dot_product_attention(q, k, v)"),
        _CLAMPED,
    ],
    "causal-attention": [
        ("mask is missing", "triu(1)", "triu(9999)"),
        ("off by one", "triu(1)", "triu(2)"),
        ("wrong way round", "triu(1)", "tril(-1)"),
        ("to zero", "-math.inf", "0"),
        ("NaN", "triu(1)", "triu(0)"),
        ("large ones", "-math.inf", "-100"),
        _CLAMPED,
        *_MASKS,
    ],
    "mha": [
        ("constant factor", _SCALE, "8"),
        ("scale is missing: the scores are not scaled. Also: The softmax is over the wrong axis",
         _SCALE, "1", _SOFTMAX, "scores.softmax(-2)"),
        ("merged wrongly", "z.transpose(1, 2)", "z"),
        ("split wrongly", "x.shape[1], -1, self.d).transpose(1, 2)", "-1, x.shape[1], self.d)"),
        ("W_k is used in place of W_v", "self.W_v(V)", "self.W_k(V)"),
        ("transposed", "self.W_o(self.merge(attend(q, k, v)))",
         "self.merge(attend(q, k, v)) @ self.W_o.weight + self.W_o.bias"),
        ("share one weight", "self.W_k =", "self.W_k = self.W_q #"),
        ("random", _SOFTMAX, f"F.dropout({_SOFTMAX}, 0.1)"),
        ("large ones", _SOFTMAX, "scores.clamp(-50, 50).softmax(-1)"),
        ("Precision is lost", _SOFTMAX, f"{_SOFTMAX}.half().float()"),
        ("no gradient reaches Q, K, W_q and W_k", _SOFTMAX, f"{_SOFTMAX}.detach()"),
        ("gradient is wrong for V and W_v", " @ v", " @ (v + v.detach()) / 2"),
        ("overwrites its input V", "self.W_v(V)", "self.W_v(V.mul_(2) / 2)"),
        ("batch of one", "self.W_k(K)", "self.W_k(K.roll(1, 0))"),
        ("cross-attention", "self.W_k(K)", "self.W_k(K).view(Q.shape)"),
        ("earlier call", "self.W_k(K)", "self.W_k(vars(self).setdefault('first', K))"),
        ("after eval()", _RETURN, f"{_RETURN} * (1 if self.training else 0.9)"),
        ("2 times", _RETURN, f"{_RETURN} * 2"),
        ("shape of the output", _RETURN, f"{_RETURN}.squeeze()"),
        ("returns a tuple", _RETURN, f"{_RETURN}, q"),
        ("values of the output are wrong", _RETURN, f"{_RETURN}.sin()"),
        ("no method named forward", "def forward", "def foward"),
        ("no member W_o", "self.W_o =", "self.out ="),
        ("not allowed", "self.W_o =", "self.inner = nn.MultiheadAttention(d_model, 1); self.W_o ="),
        ("allowed, at line 30", _RETURN, "return nn.MultiheadAttention(12, 1)(Q, K, V)[0]"),
        ("backward pass fails", _SOFTMAX, f"{_SOFTMAX}.mul_(1)"),
        ("line 13 of answer.py: TypeError", "num_heads, num_kv_heads=None", "num_heads, more"),
    ],
    "gqa": [
        ("tiled", "repeat_interleave(self.group, 1)", "repeat(1, self.group, 1, 1)"),
        ("no key head is shared", ".repeat_interleave(self.group, 1)", ""),
        ("W_k is nn.Linear(24, 24), not nn.Linear(24, 8)", " // self.group", ""),
        ("from d_model", _SCALE, "math.sqrt(q.shape[1] * q.shape[-1])"),
        _CLAMPED,
    ],
    "kv-cache": [
        _CLAMPED,
        *_MASKS,
        ("no account of the cached", "past + 1", "1"),
        ("once there is a cache", "v, hidden))", "v, None if past else hidden))"),
        ("mask is missing", "v, hidden))", "v))"),
        ("cache is ignored", "cache is not None", "False"),
        ("before the cached", "cache[0], k", "k, cache[0]", "cache[1], v", "v, cache[1]"),
        ("only the newest", ", (k, v)", ", (k[:, :, past:], v[:, :, past:])"),
        ("not (output, (keys, values))", ", (k, v)", ""),
    ],
    "selective-scan": [
        ("skip term", " + D * x", ""),
        ("leaves out `delta`", "exp(d * A)", "exp(A)"),
        ("not an exponential", "torch.exp", ""),
        ("not multiplied by `delta`", "d * B", "B"),
        ("not carried", "torch.exp(d * A) * h + ", ""),
        ("swapped", "A, B, C, D", "A, C, B, D"),
    ],
}  # fmt: skip


def edited(exercise, *edits):
    text = RIGHT[exercise][0]
    for old, new in zip(edits[::2], edits[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    return text
