"use strict";

// The layers of pellucid.layers, on one sequence: a list with a row of numbers for each position.

const Rows = {
  each(rows, change) {
    return Rows.pair(rows, rows, change);
  },
  pair(rows, others, combine) {
    return rows.map((row, position) => {
      const other = others[position];
      const out = new Float64Array(row.length);
      for (let i = 0; i < row.length; i++) out[i] = combine(row[i], other[i], i);
      return out;
    });
  },
  add: (rows, others) => Rows.pair(rows, others, (a, b) => a + b),
  multiply: (rows, others) => Rows.pair(rows, others, (a, b) => a * b),
  sum: (row) => row.reduce((total, x) => total + x, 0),
  dot(a, b, length = a.length, startA = 0, startB = 0) {
    let total = 0;
    for (let i = 0; i < length; i++) total += a[startA + i] * b[startB + i];
    return total;
  },
  argmax: (row) => row.reduce((best, x, index) => (x > row[best] ? index : best), 0),
  softmax(row) {
    const most = row[Rows.argmax(row)];
    const powers = row.map((x) => Math.exp(x - most));
    const total = Rows.sum(powers);
    return powers.map((x) => x / total);
  },
  sigmoid: (x) => 1 / (1 + Math.exp(-x)),
  softplus: (x) => Math.max(x, 0) + Math.log1p(Math.exp(-Math.abs(x))),
  relu: (x) => Math.max(x, 0),
  silu: (x) => x / (1 + Math.exp(-x)),
  gelu_new: (x) => 0.5 * x * (1 + Math.tanh(Math.sqrt(2 / Math.PI) * (x + 0.044715 * x ** 3))),
  // The normal distribution's tail, to within 1e-7 (Abramowitz and Stegun, formula 26.2.17).
  gelu(x) {
    const t = 1 / (1 + 0.2316419 * Math.abs(x));
    const series = 0.31938153 + t * (-0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429)));
    const tail = (t * series * Math.exp((-x * x) / 2)) / Math.sqrt(2 * Math.PI);
    return x * (x > 0 ? 1 - tail : tail);
  },

  // `matrix` times `row`. Four outputs at a time share each read of the row, which doubles the speed.
  product(matrix, row) {
    const width = row.length;
    const out = new Float64Array(matrix.length / width);
    let o = 0;
    for (; o + 4 <= out.length; o += 4) {
      let a = 0, b = 0, c = 0, d = 0;
      for (let i = 0, at = o * width; i < width; i++, at++) {
        const x = row[i];
        a += x * matrix[at];
        b += x * matrix[at + width];
        c += x * matrix[at + 2 * width];
        d += x * matrix[at + 3 * width];
      }
      out[o] = a;
      out[o + 1] = b;
      out[o + 2] = c;
      out[o + 3] = d;
    }
    for (; o < out.length; o++) out[o] = Rows.dot(row, matrix, width, 0, o * width);
    return out;
  },
};

// What models.portable.portable wrote. Each tensor is unpacked when it is first used.
class Weights {
  #unpacked = new Map();

  constructor({ weights, layers }) {
    this.packed = weights;
    this.layers = layers;
  }

  // The numbers of one tensor from models.portable.portable_tensor.
  static unpack({ numbers }) {
    const text = atob(numbers);
    const bytes = new Uint8Array(text.length);
    for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
    return new Float32Array(bytes.buffer);
  }

  has(name) {
    return name in this.packed;
  }

  shape(name) {
    return this.packed[name].shape;
  }

  get(name) {
    if (this.has(name) && !this.#unpacked.has(name)) this.#unpacked.set(name, Weights.unpack(this.packed[name]));
    return this.#unpacked.get(name);
  }

  row(name, index) {
    const [count, width] = this.shape(name);
    if (!(index >= 0 && index < count)) throw new RangeError(`${name} has no row ${index}.`);
    return new Float64Array(this.get(name).subarray(index * width, (index + 1) * width));
  }
}

// One pass over `count` positions. Each method is a layer, and takes that layer's name in PyTorch.
//
// `reads(receiver, stream, pass)` gives the stream that a part reads. The receivers are `blocks.0.ssm`,
// `blocks.0.mlp`, `unembed`, and for head 3's queries, keys and values, `blocks.0.attn.3.q` and so on.
class Pass {
  constructor(weights, count, { after = null, edits = {}, reads = (receiver, stream) => stream } = {}) {
    this.weights = weights;
    this.edits = edits;
    this.reads = (receiver, stream) => reads(receiver, stream, this);
    this.start = after?.length ?? 0;
    this.length = this.start + count;
    // What each mixer carries to the next positions.
    this.kept = { ...after?.kept };
    this.sites = {};
  }

  tap(site, rows, start = this.start) {
    return (this.sites[site] = this.edits[site]?.(rows, start) ?? rows);
  }

  linear(name, rows) {
    const matrix = this.weights.get(`${name}.weight`);
    return this.#biased(name, rows.map((row) => Rows.product(matrix, row)));
  }

  #biased(name, rows) {
    const bias = this.weights.get(`${name}.bias`);
    return bias ? Rows.each(rows, (x, _, i) => x + bias[i]) : rows;
  }

  norm(name, rows) {
    if (!(name in this.weights.layers)) return rows;
    const { centred, eps } = this.weights.layers[name];
    const gain = this.weights.get(`${name}.weight`);
    const shifted = rows.map((row) => {
      const mean = centred ? Rows.sum(row) / row.length : 0;
      return row.map((x) => x - mean);
    });
    const spreads = shifted.map((row) => Float64Array.of(Math.sqrt(Rows.dot(row, row) / row.length + eps)));
    const scales = this.tap(`${name}.scale`, spreads);
    const normalized = this.tap(`${name}.normalized`, shifted.map((row, p) => row.map((x) => x / scales[p][0])));
    return this.#biased(name, Rows.each(normalized, (x, _, i) => x * gain[i]));
  }

  // `scoreBias(head, query, key)`, if given, is added to the attention scores.
  block(name, stream, scoreBias) {
    let x = this.tap(`${name}.resid_pre`, stream);
    if (`${name}.attn` in this.weights.layers) {
      const [q, k, v] = this.#projections(name, x);
      x = Rows.add(x, this.tap(`${name}.attn_out`, this.attention(`${name}.attn`, q, k, v, scoreBias)));
    } else {
      const mixer = `${name}.ssm`;
      const read = this.norm(`${name}.ln1`, this.reads(mixer, x));
      const mixed = mixer in this.weights.layers ? this.mamba(mixer, read) : this.gru(mixer, read);
      x = Rows.add(x, this.tap(`${name}.ssm_out`, mixed));
    }
    const mlp = `${name}.mlp`;
    if (mlp in this.weights.layers) {
      x = this.tap(`${name}.resid_mid`, x);
      const read = this.norm(`${name}.ln2`, this.reads(mlp, x));
      const written = this.weights.layers[mlp].perToken ? this.experts(mlp, read) : this.mlp(mlp, read);
      x = Rows.add(x, this.tap(`${name}.mlp_out`, written));
    }
    return this.tap(`${name}.resid_post`, x);
  }

  // Queries, keys and values. A head that reads a stream of its own has its share worked out again,
  // and then even heads that share keys and values each get their own.
  #projections(block, stream) {
    const { heads, size } = this.weights.layers[`${block}.attn`];
    const read = this.norm(`${block}.ln1`, stream);
    const aside = new Pass(this.weights, stream.length);
    return ["q", "k", "v"].map((kind) => {
      const matrix = `${block}.attn.W_${kind}`;
      const common = this.linear(matrix, read);
      const streams = Array.from({ length: heads }, (_, head) => this.reads(`${block}.attn.${head}.${kind}`, stream));
      if (streams.every((own) => own === stream)) return this.tap(`${block}.attn.${kind}`, common);
      const rows = stream.map(() => new Float64Array(heads * size));
      streams.forEach((own, head) => {
        const projected = own === stream ? common : aside.linear(matrix, aside.norm(`${block}.ln1`, own));
        projected.forEach((row, position) => {
          const from = Pass.#share(row, head, heads, size);
          rows[position].set(row.subarray(from, from + size), head * size);
        });
      });
      return this.tap(`${block}.attn.${kind}`, rows);
    });
  }

  // Where a head's numbers start in a row of keys or values, which may serve groups of heads.
  static #share(row, head, heads, size) {
    return Math.floor((head * row.length) / (heads * size)) * size;
  }

  attention(name, q, k, v, scoreBias = () => 0) {
    const { heads, size, causal, rotary } = this.weights.layers[name];
    const queries = rotary ? this.#turned(q, size, rotary) : q;
    const keys = [...(this.kept[name]?.keys ?? []), ...(rotary ? this.#turned(k, size, rotary) : k)];
    const values = [...(this.kept[name]?.values ?? []), ...v];
    this.kept[name] = { keys, values };

    // Both are [query][head][key].
    const scores = queries.map((query, index) => Array.from({ length: heads }, (_, head) => {
      const position = this.start + index;
      const row = new Float64Array(causal ? position + 1 : keys.length);
      for (let key = 0; key < row.length; key++) {
        const match = Rows.dot(query, keys[key], size, head * size, Pass.#share(keys[key], head, heads, size));
        row[key] = match / Math.sqrt(size) + scoreBias(head, position, key);
      }
      return row;
    }));
    const shares = this.tap(`${name}.attn_scores`, scores).map((byHead) => byHead.map(Rows.softmax));
    const mixed = this.tap(`${name}.pattern`, shares).map((byHead) => {
      const out = new Float64Array(heads * size);
      byHead.forEach((row, head) => row.forEach((share, key) => {
        const value = values[key], from = Pass.#share(value, head, heads, size);
        for (let i = 0; i < size; i++) out[head * size + i] += share * value[from + i];
      }));
      return out;
    });
    const z = this.tap(`${name}.z`, mixed);
    return `${name}.result` in this.edits ? this.#headByHead(name, z) : this.linear(`${name}.W_o`, z);
  }

  #turned(rows, size, { base, pairs }) {
    return rows.map((row, index) => {
      const out = row.slice();
      for (let pair = 0; pair < pairs; pair++) {
        const angle = (this.start + index) * base ** (-pair / pairs);
        const cos = Math.cos(angle), sin = Math.sin(angle);
        for (let i = pair; i < row.length; i += size) {
          out[i] = row[i] * cos - row[i + pairs] * sin;
          out[i + pairs] = row[i + pairs] * cos + row[i] * sin;
        }
      }
      return out;
    });
  }

  #headByHead(name, z) {
    const { heads, size } = this.weights.layers[name];
    const matrix = this.weights.get(`${name}.W_o.weight`); // (d_model, head * d_head)
    const width = matrix.length / (heads * size);
    const results = z.map((row) => {
      const out = new Float64Array(heads * width);
      for (let head = 0; head < heads; head++) {
        for (let i = 0; i < width; i++) {
          out[head * width + i] = Rows.dot(row, matrix, size, head * size, (i * heads + head) * size);
        }
      }
      return out;
    });
    const sums = this.tap(`${name}.result`, results).map((row) => {
      const out = new Float64Array(width);
      for (let i = 0; i < row.length; i++) out[i % width] += row[i];
      return out;
    });
    return this.#biased(`${name}.W_o`, sums);
  }

  mamba(name, x) {
    const weight = (part) => this.weights.get(`${name}.${part}`);
    const [rank, size] = this.weights.layers[name].sizes;
    const [channels, , reach] = this.weights.shape(`${name}.conv.weight`);
    const gate = this.tap(`${name}.gate`, this.linear(`${name}.W_gate`, x));
    const earlier = this.kept[name]?.inputs ?? Array(reach - 1).fill(new Float64Array(channels));
    const inputs = [...earlier, ...this.tap(`${name}.pre_conv`, this.linear(`${name}.W_in`, x))];

    // Each channel is a weighted sum of its own last `reach` inputs.
    const filters = weight("conv.weight"), bias = weight("conv.bias");
    const mixed = this.tap(`${name}.post_conv`, x.map((_, position) => {
      const out = new Float64Array(bias);
      for (let back = 0; back < reach; back++) {
        const input = inputs[position + back];
        for (let c = 0; c < channels; c++) out[c] += input[c] * filters[c * reach + back];
      }
      return out.map(Rows.silu);
    }));

    const selection = this.linear(`${name}.W_select`, mixed);
    const piece = (norm, from, to) => this.norm(`${name}.${norm}`, selection.map((row) => row.slice(from, to)));
    const B = this.tap(`${name}.B`, piece("B_norm", rank, rank + size));
    const C = this.tap(`${name}.C`, piece("C_norm", rank + size));
    const steps = this.linear(`${name}.W_step`, piece("step_norm", 0, rank));
    const delta = this.tap(`${name}.delta`, Rows.each(steps, Rows.softplus));

    // The state is (channel, state). Each position keeps exp(delta * A) of it, and adds delta * x * B.
    const A = this.kept[name]?.A ?? Float64Array.from(weight("A_log"), (log) => -Math.exp(log));
    const D = weight("D");
    let state = this.kept[name]?.state ?? new Float64Array(channels * size);
    const read = mixed.map((row, p) => {
      const next = new Float64Array(state.length);
      for (let c = 0, i = 0; c < channels; c++) {
        const step = delta[p][c];
        for (let s = 0; s < size; s++, i++) next[i] = Math.exp(step * A[i]) * state[i] + step * row[c] * B[p][s];
      }
      state = this.edits[`${name}.state`]?.([next], this.start + p)?.[0] ?? next;
      return row.map((input, c) => Rows.dot(state, C[p], size, c * size) + D[c] * input);
    });
    this.kept[name] = { inputs: inputs.slice(x.length), state, A };
    const gated = Rows.pair(this.tap(`${name}.y`, read), gate, (y, opening) => y * Rows.silu(opening));
    return this.linear(`${name}.W_out`, this.tap(`${name}.gated`, gated));
  }

  gru(name, x) {
    const update = this.tap(`${name}.update`, Rows.each(this.linear(`${name}.W_update`, x), Rows.sigmoid));
    const value = this.tap(`${name}.value`, this.linear(`${name}.W_in`, x));
    const states = value.map((row, p) => {
      const held = this.kept[name] ?? new Float64Array(row.length);
      return (this.kept[name] = held.map((old, c) => old + update[p][c] * (row[c] - old)));
    });
    const y = this.tap(`${name}.y`, states);
    const gate = this.tap(`${name}.gate`, this.linear(`${name}.W_gate`, x));
    return this.linear(`${name}.W_out`, this.tap(`${name}.gated`, Rows.multiply(y, gate)));
  }

  mlp(name, x) {
    const { activation } = this.weights.layers[name];
    const gated = activation === "swiglu";
    const pre = this.tap(`${name}.pre`, this.linear(`${name}.W_in`, x));
    let hidden = Rows.each(pre, Rows[gated ? "silu" : activation]);
    if (gated) hidden = Rows.multiply(hidden, this.linear(`${name}.W_up`, x));
    return this.linear(`${name}.W_out`, this.tap(`${name}.post`, hidden));
  }

  experts(name, x) {
    const { perToken } = this.weights.layers[name];
    const kept = this.tap(`${name}.router`, this.linear(`${name}.router`, x)).map((logits) => {
      const chosen = [...logits.keys()].sort((a, b) => logits[b] - logits[a]).slice(0, perToken);
      return Rows.softmax(logits).map((share, expert) => (chosen.includes(expert) ? share : 0));
    });
    const aside = new Pass(this.weights, 1); // An expert has no sites.
    return this.tap(`${name}.weights`, kept).map((shares, position) => {
      const out = new Float64Array(x[position].length);
      shares.forEach((share, expert) => {
        if (share === 0) return;
        const [written] = aside.mlp(`${name}.experts.${expert}`, [x[position]]);
        written.forEach((value, i) => (out[i] += share * value));
      });
      return out;
    });
  }
}
