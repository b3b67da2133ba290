"""The exercises, roughly from the easiest to the hardest."""

from pellucid.judge.exercises import attention, cache, multi_head, norms, patches, scan, softmax

EXERCISES = {
    "softmax": softmax.SOFTMAX,
    "layernorm": norms.LAYER_NORM,
    "rmsnorm": norms.RMS_NORM,
    "patches": patches.PATCHES,
    "attention": attention.SCALED_DOT_PRODUCT,
    "causal-attention": attention.CAUSAL,
    "mha": multi_head.MULTI_HEAD,
    "gqa": multi_head.GROUPED_QUERY,
    "kv-cache": cache.KEY_VALUE_CACHE,
    "selective-scan": scan.SELECTIVE_SCAN,
}
