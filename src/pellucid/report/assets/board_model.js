"use strict";

// A game's model, its probes and its edits, run on the reader's moves. A test holds this to the
// positions that Python works out. It needs stack.js, and a game's `Rules`.
//
// The probes' classes are 0 for empty, then my pieces, then yours. "Yours" are those of the side
// that has just moved. Each table has a row for each class but the empty one, and each square.
class BoardModel {
  // The positions of the last game that was asked for, from its start. A new move costs one step.
  #line = [];

  constructor(setting, { stack, tables, push, longestStep, seen, refusals }) {
    Object.assign(this, { setting, push, longestStep, seen, refusals });
    this.stack = new Stack(stack);
    this.tables = new Weights({ weights: tables });
    this.kinds = (setting.pieces.length - 1) / 2;
  }

  // `game` is what `Rules.replay` gives. Returns what BoardViews shows, after move `number`.
  position(game, number) {
    const differs = this.#line.findIndex((known, index) => index <= number && known.move !== game[index].move);
    if (differs >= 0) this.#line.length = differs;
    while (this.#line.length <= number) this.#line.push(this.#next(game[this.#line.length]));
    return this.#line[number];
  }

  #next(state) {
    const earlier = [...this.#line];
    const number = earlier.length;
    if (number === 0 || number > this.setting.context || state.following === null) return { ...state, number, forecast: null };
    const pass = this.stack.run([state.move], { after: earlier.at(-1).pass });
    const position = {
      ...state,
      number,
      pass,
      best: Rows.argmax(pass.logits[0]),
      forecast: BoardModel.#forecast(pass.logits[0], state.legal),
      reading: (layer) => this.#read(layer, pass.sites[`blocks.${layer}.resid_post`][0], state.mover),
      edit: (kind, square) => this.#edit([...earlier, position], kind, square),
    };
    return position;
  }

  static #forecast(logits, legal) {
    const shares = Rows.softmax(logits);
    const expected = [...logits.keys()].sort((a, b) => logits[b] - logits[a]).slice(0, legal.length);
    return [legal, expected, expected.map((move) => Math.round(100 * shares[move]))];
  }

  #otherSide(piece) {
    return piece && ((piece - 1 + this.kinds) % (2 * this.kinds)) + 1;
  }

  // From a piece to its class, or back. Mine are side 0's once side 1 has moved.
  #relative(piece, mover) {
    return mover === 1 ? piece : this.#otherSide(piece);
  }

  #read(layer, activations, mover) {
    const scores = Rows.product(this.tables.get(`weight.${layer}`), activations);
    const bias = this.tables.get(`bias.${layer}`);
    return Array.from({ length: 64 }, (_, square) => {
      const byClass = [0];
      for (let row = square; row < scores.length; row += 64) byClass.push(scores[row] + bias[row]);
      return this.#relative(Rows.argmax(byClass), mover);
    });
  }

  // `line` is the game up to the position to edit.
  #edit(line, kind, square) {
    const { board, mover, following } = line.at(-1);
    const piece = kind === "flip" ? this.#otherSide(board[square]) : 0;
    if (!this.seen[this.#relative(piece, mover)][square]) return this.refusals.unseen;
    const legal = Rules.legal(board.with(square, piece), following);
    if (!legal.length) return this.refusals.stuck;

    // The last positions are read again. One at which the piece was not yet there is left alone.
    const start = Math.max(1, line.length - this.push.positions);
    const recent = line.slice(start);
    const edits = {};
    for (let layer = this.push.first; layer <= this.push.last; layer++) {
      edits[`blocks.${layer}.resid_post`] = (rows) => rows.map((row, index) => {
        const then = recent[index];
        if (then.board[square] !== board[square]) return row;
        return this.#moved(row, layer, square, this.#relative(board[square], then.mover), this.#relative(piece, then.mover));
      });
    }
    const pass = this.stack.run(recent.map(({ move }) => move), { after: line[start - 1].pass, edits });
    return [piece, BoardModel.#forecast(pass.logits.at(-1), legal)];
  }

  // Steps from the class `from` toward `to`, until this layer's probe prefers that by enough.
  #moved(row, layer, square, from, to) {
    const change = (table) => {
      const name = `${table}.${layer}`;
      const of = (which) => which ? this.tables.row(name, 64 * (which - 1) + square) : new Float64Array(this.tables.shape(name)[1]);
      return Rows.pair([of(to)], [of(from)], (a, b) => a - b)[0];
    };
    const direction = change("direction");
    const normal = change("weight");
    const reading = Rows.dot(row, normal) + change("bias")[0];
    const gap = Rows.dot(direction, normal);
    const steps = gap > 0 ? Math.min(Math.max(this.push.strength - reading / gap, 0), this.longestStep) : 0;
    return row.map((x, i) => x + steps * direction[i]);
  }
}
