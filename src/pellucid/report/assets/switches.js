"use strict";

// A stack as parts and edges that can be switched off, named as in `interp.find_edges`: parts are
// `embed`, `0.1`, `ssm 0` and `mlp 0`, and an edge is a sender and a receiver, as in `0.1>1.3.k`.
// What is off carries its mean at that position, or zero, in place of what it would.
class Switches {
  constructor(stack, means) {
    this.weights = stack.weights;
    this.means = new Weights({ weights: means, layers: {} });
    this.parts = [{ name: "embed", site: "embed", stage: 0 }];
    this.receivers = [];
    for (let layer = 0; layer < stack.settings.layers; layer++) this.#addBlock(layer);
    this.receivers.push({ name: "logits", reader: "unembed", stage: Infinity });
  }

  #addBlock(layer) {
    const block = `blocks.${layer}`;
    const add = (kind, stage) => {
      this.parts.push({ name: `${kind} ${layer}`, site: `${block}.${kind}_out`, block, stage });
      this.receivers.push({ name: `${kind} ${layer}`, reader: `${block}.${kind}`, stage });
    };
    const attention = this.weights.layers[`${block}.attn`];
    const stage = 2 * layer + 1;
    if (!attention) add("ssm", stage);
    for (let head = 0; head < (attention?.heads ?? 0); head++) {
      const name = `${layer}.${head}`;
      this.parts.push({ name, site: `${block}.attn.z`, block, stage, head, size: attention.size });
      for (const port of "qkv") this.receivers.push({ name: `${name}.${port}`, reader: `${block}.attn.${head}.${port}`, stage });
    }
    if (`${block}.mlp` in this.weights.layers) add("mlp", stage + 1);
  }

  // The part, and for an edge its receiver.
  find(name) {
    const [from, to, ...more] = name.split(">");
    const part = this.parts.find((some) => some.name === from);
    const receiver = this.receivers.find((some) => some.name === to);
    if (!part || more.length || (to !== undefined && !(receiver?.stage > part.stage))) {
      throw new Refusal(`This model has no part or edge ${Refusal.quote(name)} to switch off.`);
    }
    return { part, receiver };
  }

  // The options for `Stack.run`.
  without(names, toZero) {
    const found = names.map((name) => this.find(name));
    const standIn = (part, row, position) => (toZero ? row.map(() => 0) : this.means.row(part.site, position));
    const edits = {};
    for (const { part } of found.filter(({ receiver }) => !receiver)) {
      const before = edits[part.site] ?? ((rows) => rows);
      edits[part.site] = (rows, start) => before(rows, start).map((row, index) => {
        const [from, to] = Switches.#span(part, row);
        const out = row.slice();
        out.set(standIn(part, row, start + index).subarray(from, to), from);
        return out;
      });
    }
    // What a part sends to one reader, in its site's terms.
    const sent = (part, reader, row, position) => {
      const isCut = found.some((some) => some.part === part && some.receiver?.reader === reader);
      return isCut ? standIn(part, row, position) : row;
    };
    const reads = (reader, stream, pass) => {
      const cut = found.filter(({ receiver }) => receiver?.reader === reader);
      return cut.reduce((rows, { part }) => Rows.add(rows, pass.sites[part.site].map((row, index) => {
        const instead = standIn(part, row, pass.start + index);
        return this.write(part, instead.map((x, i) => x - row[i]));
      })), stream);
    };
    return { edits, reads, sent };
  }

  static #span(part, row) {
    return part.size ? [part.head * part.size, (part.head + 1) * part.size] : [0, row.length];
  }

  // What a part adds to the stream, given a row of its site.
  write(part, row) {
    if (!part.size) return row;
    const matrix = this.weights.get(`${part.block}.attn.W_o.weight`); // (d_model, head * d_head)
    const [from] = Switches.#span(part, row);
    const out = new Float64Array(matrix.length / row.length);
    return out.map((_, i) => Rows.dot(row, matrix, part.size, from, i * row.length + from));
  }

  // Each part's direct share of one output's lead over another, as in `interp.attribute_logits`.
  shares({ sites, logits }, position, first, second, sent) {
    // The lead is linear in the stream once the final norm's scale is taken as it was.
    const [ahead, behind] = [first, second].map((output) => this.weights.row("unembed.weight", output));
    const gain = this.weights.get("ln_final.weight");
    let direction = ahead.map((x, i) => (x - behind[i]) * (gain ? gain[i] / sites["ln_final.scale"][position][0] : 1));
    if (this.weights.layers.ln_final?.centred) {
      const mean = Rows.sum(direction) / direction.length;
      direction = direction.map((x) => x - mean);
    }
    const [embed, ...others] = this.parts;
    const writers = [embed, ...(sites.pos_embed ? [{ name: "pos_embed", site: "pos_embed" }] : []), ...others];
    const shares = writers.map((part) => {
      const written = this.write(part, sent(part, "unembed", sites[part.site][position], position));
      return { part, share: Rows.dot(written, direction) };
    });
    const rest = logits[position][first] - logits[position][second] - Rows.sum(shares.map(({ share }) => share));
    return Math.abs(rest) < 1e-6 ? shares : [...shares, { part: { name: "the rest" }, share: rest }];
  }

  // How much a head or a recurrent layer takes from each position, or null for any other part.
  looks({ sites }, part, query) {
    if (part.size) return sites[`${part.block}.attn.pattern`][query][part.head];
    if (!part.name.startsWith("ssm")) return null;
    const site = (name) => sites[`${part.block}.ssm.${name}`];
    return site("delta") ? this.#mambaLooks(part, site, query) : Switches.#gruLooks(site("update"), query);
  }

  // As `interp.implicit_attention`: what is left at the query of each key's input, over the channels.
  #mambaLooks(part, site, query) {
    const A = this.weights.get(`${part.block}.ssm.A_log`).map((log) => -Math.exp(log));
    const D = this.weights.get(`${part.block}.ssm.D`);
    const C = site("C")[query];
    const elapsed = new Float64Array(D.length); // Each channel's steps after the key, summed.
    const looks = new Float64Array(query + 1);
    for (let key = query; key >= 0; key--) {
      const B = site("B")[key];
      site("delta")[key].forEach((step, c) => {
        const kept = B.reduce((sum, b, s) => sum + b * C[s] * Math.exp(elapsed[c] * A[c * B.length + s]), 0);
        looks[key] += Math.abs(step * kept + (key === query ? D[c] : 0)) / D.length;
        elapsed[c] += step;
      });
    }
    return looks;
  }

  static #gruLooks(updates, query) {
    let kept = updates[0].map(() => 1);
    const looks = new Float64Array(query + 1);
    for (let key = query; key >= 0; key--) {
      looks[key] = Rows.dot(updates[key], kept) / kept.length;
      kept = kept.map((share, c) => share * (1 - updates[key][c]));
    }
    return looks;
  }
}
