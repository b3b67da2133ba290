"use strict";

// The models of models.py and solver.py, on one puzzle. A test holds each to PyTorch.
// Tables are nested lists, with their axes in the comments. Sides are right, lower, left, upper.
class JigsawModel {
  static NEVER = -1e4;

  constructor(data) {
    this.data = data;
    this.weights = new Weights(data.model);
  }

  static table(rows, columns, valueAt) {
    return Array.from({ length: rows }, (_, row) => Float64Array.from({ length: columns }, (_, column) => valueAt(row, column)));
  }

  static logSumExp(row) {
    const most = Math.max(...row);
    return most + Math.log(Rows.sum(row.map((x) => Math.exp(x - most))));
  }

  static logSoftmax(row) {
    const total = JigsawModel.logSumExp(row);
    return row.map((x) => x - total);
  }

  static transposed(rows) {
    return JigsawModel.table(rows[0].length, rows.length, (row, column) => rows[column][row]);
  }

  // From `patches` (patch, channel, row, column), with values from 0 to 1, what `survey.look` gives:
  // `logits` and `probabilities` (patch, place), and `attention` (layer, head, query, key).
  look(patches) {
    const { table, logSoftmax } = JigsawModel;
    const { weights } = this;
    const count = patches.length;
    const pass = new Pass(weights, count);
    const tiles = patches.map((planes) => this.data.colours.map((mix) => table(planes[0].length, planes[0].length, (y, x) => (
      mix.reduce((sum, share, channel) => sum + share * (2 * planes[channel][y][x] - 1), 0)
    ))));
    const neighbours = weights.has("seams.score.weight") ? this.#seams(pass, tiles) : null;
    let logits = table(count, count, () => 0);
    let probabilities = null;
    let attention = [neighbours?.map((side) => side.map((row) => row.slice(0, count).map(Math.exp)))];
    if (weights.has("read.weight")) {
      const encoded = this.#encode(pass, tiles, neighbours);
      const patterns = Object.entries(pass.sites).filter(([site]) => site.endsWith("attn.pattern"));
      attention = patterns.map(([, rows]) => rows[0].map((_, head) => rows.map((byHead) => byHead[head])));
      if (weights.has("pointer.weight")) ({ logits, probabilities } = this.#point(encoded));
      else logits = pass.linear("unembed", encoded).map(logSoftmax);
    }
    if (neighbours) logits = this.#propagate(logits, neighbours);
    return { logits, probabilities: probabilities ?? logits.map(Rows.softmax), attention };
  }

  #encode(pass, tiles, neighbours) {
    const count = tiles.length;
    let x = pass.linear("read", tiles.map((planes) => Float64Array.from(planes.flat().flatMap((row) => [...row]))));
    let scoreBias;
    if (neighbours) {
      x = Rows.add(x, pass.linear("border_embed", JigsawModel.table(count, 4, (patch, side) => Math.exp(neighbours[side][patch][count]))));
      scoreBias = (head, query, key) => neighbours[head % 4][query][query === key ? count : key];
    }
    for (let layer = 0; `blocks.${layer}.attn` in this.weights.layers; layer++) x = pass.block(`blocks.${layer}`, x, scoreBias);
    return pass.norm("ln_final", x);
  }

  // The decoder fills one place at a time, pointing at a patch that is still unused.
  #point(encoded) {
    const chosen = [];
    const scores = []; // (place, patch)
    const crossed = new Map();
    let pass = null;
    while (chosen.length < encoded.length) {
      pass = new Pass(this.weights, 1, { after: pass });
      let x = [this.weights.row("place_embed.weight", chosen.length)];
      if (chosen.length) x = Rows.add(x, [encoded[chosen.at(-1)]]);
      for (let layer = 0; `decoder.${layer}.cross_attn` in this.weights.layers; layer++) {
        const cross = `decoder.${layer}.cross_attn`;
        if (!crossed.has(cross)) crossed.set(cross, [pass.linear(`${cross}.W_k`, encoded), pass.linear(`${cross}.W_v`, encoded)]);
        const query = pass.linear(`${cross}.W_q`, pass.norm(`decoder.${layer}.ln_cross`, x));
        x = pass.block(`decoder.${layer}.block`, Rows.add(x, new Pass(this.weights, 1).attention(cross, query, ...crossed.get(cross))));
      }
      const [pointer] = pass.linear("pointer", pass.norm("ln_pointer", x));
      const match = (row, patch) => (chosen.includes(patch) ? JigsawModel.NEVER : Rows.dot(pointer, row) / Math.sqrt(row.length));
      scores.push(JigsawModel.logSoftmax(Float64Array.from(encoded, match)));
      chosen.push(Rows.argmax(scores.at(-1)));
    }
    const behind = (patch, place) => (chosen[place] === patch ? 0 : Math.min(-1e-3, scores[place][patch] - scores[place][chosen[place]]));
    const probabilities = Rows.each(JigsawModel.transposed(scores), Math.exp);
    return { logits: JigsawModel.table(encoded.length, encoded.length, behind), probabilities };
  }

  // Log-probabilities (side, patch, neighbour), where the last neighbour is the border.
  #seams(pass, tiles) {
    const { seamRows, signs } = this.data;
    const last = tiles[0][0].length - 1;
    const pixels = [(plane, depth, i) => plane[i][last - depth], (plane, depth, i) => plane[last - depth][i], (plane, depth, i) => plane[i][depth], (plane, depth, i) => plane[depth][i]];
    const sideBias = this.weights.get("seams.side_bias");
    const linear = (name, rows, change) => Rows.each(pass.linear(`seams.${name}`, rows), change);
    const sides = pixels.map((pixel, side) => {
      // A side's outermost row, and then its slopes inward.
      const strip = (plane) => JigsawModel.table(seamRows, last + 1, (depth, i) => (depth ? 2 * (pixel(plane, depth, i) - pixel(plane, depth - 1, i)) : pixel(plane, 0, i)));
      const strips = tiles.map((planes) => Float64Array.from(planes.flatMap(strip).flatMap((row) => [...row])));
      const texture = linear("texture", strips, (x, _, i) => Math.log(x * x + 3e-3) / 4 + 1 + sideBias[side * signs.length + i]);
      return {
        projected: linear("project", strips, (x, _, i) => 8 * x * (side < 2 ? 1 : signs[i])),
        floor: linear("floor", texture, (x) => Math.exp(x - 3)),
        context: linear("context", texture, (x) => 4 * x),
        border: linear("border", texture, (x) => 2 * x),
      };
    });
    // (right or lower, patch, neighbour). One seam also answers for the opposite side.
    const fits = [0, 1].map((side) => tiles.map((_, patch) => {
      const summed = (name) => Rows.add(tiles.map(() => sides[side][name][patch]), sides[side + 2][name]);
      const sizes = Rows.pair(summed("floor"), summed("projected"), (floor, mismatch) => Math.log(floor + mismatch * mismatch));
      const hidden = Rows.pair(pass.linear("seams.hidden", sizes), summed("context"), (evidence, context) => Rows.relu(evidence + context));
      return pass.linear("seams.score", hidden).map(([fit], other) => fit + (other === patch ? JigsawModel.NEVER : 0));
    }));
    return [...fits, ...fits.map(JigsawModel.transposed)].map((rows, side) => (
      rows.map((row, patch) => JigsawModel.logSoftmax(Float64Array.of(...row, sides[side].border[patch][0])))
    ));
  }

  // As propagation.py, but with beliefs and messages as (place, patch).
  #propagate(guess, neighbours) {
    const { table, logSoftmax, logSumExp, transposed } = JigsawModel;
    const { beside, damping, sinkhornSteps, leastLog, leastSupport } = this.data.propagation;
    const [ofSeams, ofGuess, ofBorders, ofMessages] = this.weights.get("propagation.strengths");
    const count = guess.length;
    const exp = (log) => Math.exp(Math.max(log, leastLog));
    const opposite = (side) => (side + 2) % 4;
    const overSides = (valueAt) => valueAt(0) + valueAt(1) + valueAt(2) + valueAt(3);
    const fits = neighbours.map((rows, side) => table(count, count, (patch, other) => exp(ofSeams * (rows[patch][other] + neighbours[opposite(side)][other][patch]))));
    const prior = table(count, count, (place, patch) => (
      ofGuess * guess[patch][place] + ofBorders * overSides((side) => (beside[side][place] === count ? neighbours[side][patch][count] : 0))
    ));

    let beliefs = prior;
    let messages = fits.map(() => table(count, count, () => 0));
    let crowding = new Float64Array(count);
    const sharedOut = () => Rows.each(beliefs, (belief, _, patch) => belief - crowding[patch]).map(logSoftmax);
    for (let round = 0; round < this.data.model.settings.rounds; round++) {
      messages = fits.map((fit, side) => {
        const told = Rows.each(Rows.pair(beliefs, messages[opposite(side)], (belief, heard) => belief - heard).map(logSoftmax), exp);
        return table(count, count, (place, patch) => {
          const from = beside[side][place];
          const heard = Math.log((from === count ? 1 : Rows.dot(fit[patch], told[from])) + leastSupport);
          return round ? heard + damping * (messages[side][place][patch] - heard) : heard;
        });
      });
      beliefs = table(count, count, (place, patch) => prior[place][patch] + ofMessages * overSides((side) => messages[side][place][patch]));
      for (let step = 0; step < sinkhornSteps; step++) {
        const byPatch = transposed(sharedOut());
        crowding = crowding.map((sum, patch) => sum + logSumExp(byPatch[patch]));
      }
      beliefs = sharedOut();
    }
    return transposed(beliefs).map(logSoftmax);
  }
}
