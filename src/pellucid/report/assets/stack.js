"use strict";

// The residual stack's forward pass, for a page. It needs layers.js, and a test holds it to PyTorch.
//
//   const stack = new Stack(data);              // `data` is models.portable.portable(model)
//   const pass = stack.run([3, 1, 4]);          // token numbers
//   pass.logits[2];                             // a row of numbers for each token that was passed
//   pass.sites["blocks.0.resid_post"][2];       // likewise for every site, by its name in PyTorch
//   const next = stack.run([1], { after: pass });  // costs one position, and has rows for it alone
//
// A pass never changes, so keep one for each position to step back, or to try another token.
//
//   stack.run([1], { after: pass, edits: { "blocks.2.resid_post": (rows, start) => newRows } });
//
// An edit is given a site's rows and the position of the first. It returns the rows to go on with,
// and leaves those that it was given as they are. What it changes reaches the passes that come after.
//
// A row is a Float64Array. Those of `q`, `k`, `v`, `z` and `result` hold one head after another.
// Those of `attn_scores` and `pattern` are a list of heads, each a row over the keys so far.
// `result` and Mamba's `state` are worked out only if there is an edit for them.
//
// With `saturate: false`, a saturating model gives its scores before the log-sigmoid.
// With `reads: (receiver, stream, pass) => stream`, each part can be shown a stream of its own: see `Pass`.
class Stack {
  constructor(data) {
    this.settings = data.settings;
    this.weights = new Weights(data);
    // How many tokens it can read.
    this.room = this.weights.has("pos_embed.weight") ? this.weights.shape("pos_embed.weight")[0] : Infinity;
  }

  run(tokens, { saturate = true, ...options } = {}) {
    const pass = new Pass(this.weights, tokens.length, options);
    if (pass.length > this.room) throw new RangeError(`This model reads at most ${this.room} tokens.`);
    let x = pass.tap("embed", Array.from(tokens, (token) => this.weights.row("embed.weight", token)));
    if (this.weights.has("pos_embed.weight")) {
      const places = x.map((_, index) => this.weights.row("pos_embed.weight", pass.start + index));
      x = Rows.add(x, pass.tap("pos_embed", places));
    }
    for (let layer = 0; layer < this.settings.layers; layer++) x = pass.block(`blocks.${layer}`, x);
    const scores = pass.linear("unembed", pass.norm("ln_final", pass.reads("unembed", x)));
    const saturates = saturate && this.settings.saturating;
    pass.logits = saturates ? Rows.each(scores, (score) => -Rows.softplus(-score)) : scores;
    return pass;
  }
}
