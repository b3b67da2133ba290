"use strict";

// The four boards of one position. `setting` is report.board.Setting, and a position has
//
//   number, move, mover, following, board    as in report.board.Position; number 0 is the start
//   forecast                                 [legal, expected, percents], or null if the model has not read it
//   legal                                    the moves that the reader may play, if any
//   reading(layer)                           the board as that layer's probe reads it
//   edit(kind, square)                       [piece, forecast], or why that edit cannot be made
class BoardViews {
  // One object for every position, so that the square that the reader follows stays marked.
  #scene = { overlays: [] };

  constructor(setting) {
    this.setting = setting;
  }

  static squareName = (square) => "abcdefgh"[square % 8] + (1 + (square >> 3));

  // Calls `act(square)` when one is clicked or tapped, or gets Enter or the space bar.
  static onSquare(block, act) {
    const chosen = ({ target }) => target.dataset.square && act(+target.dataset.link);
    block.addEventListener("click", chosen);
    block.addEventListener("keydown", (event) => {
      if (!["Enter", " "].includes(event.key) || !event.target.dataset.square) return;
      event.preventDefault();
      chosen(event);
    });
  }

  // `picked` is the square to edit, if any.
  scene(position, layer, kind, picked) {
    const { board, forecast } = position;
    const blank = (title) => ({ ...this.#grid(title, board, () => ({})), idle: true });
    const grids = [this.#truth(position), blank("Probe"), blank("Next move"), blank("After the edit")];
    let remark = this.#whyUnread(position);
    if (forecast) {
      grids[1] = this.#reading(layer, position.reading(layer), board);
      grids[2] = this.#forecast("Next move", board, forecast);
      grids[3] = blank(`Click a piece to ${kind} it`);
      const edit = picked === undefined ? "" : this.#editOf(position, kind, picked);
      remark = typeof edit === "string" ? edit : this.#effect(picked, forecast, edit);
      if (typeof edit !== "string") grids[3] = this.#forecast("After the edit", board.with(picked, edit[0]), edit[1], picked);
    }
    return Object.assign(this.#scene, { title: this.#title(position), grids, remark });
  }

  #title({ number, move, mover, following }) {
    const { sides, moves } = this.setting;
    const capital = (side) => sides[side][0].toUpperCase() + sides[side].slice(1);
    if (number === 0) return `A new game. ${capital(following)} is to move.`;
    const played = `Move ${number}: ${sides[mover]} played ${moves[move][0]}.`;
    if (following === null) return `${played} The game is over.`;
    if (following !== mover) return `${played} ${capital(following)} is to move.`;
    return `${played} ${capital(1 - mover)} has no legal move and passes, so ${sides[mover]} moves again.`;
  }

  #whyUnread({ number, following }) {
    if (number === 0) return "The model reads moves, and there is none yet. Click a dot to play the first.";
    if (following === null) return "No move can follow, so the model is not asked for one.";
    return `The model reads only the first ${this.setting.context} moves.`;
  }

  #editOf(position, kind, square) {
    const name = BoardViews.squareName(square);
    if (!position.board[square]) return `${name} is empty, so there is nothing to ${kind}.`;
    const edit = position.edit(kind, square);
    return typeof edit === "string" ? `There is no way to ${kind} ${name} here: ${edit}.` : edit;
  }

  #effect(square, [legalBefore], [piece, [legal, expected]]) {
    const named = (list) => list.map((move) => this.setting.moves[move][0]).join(" ") || "none";
    const gained = legal.filter((move) => !legalBefore.includes(move));
    const lost = legalBefore.filter((move) => !legal.includes(move));
    const changed = [...gained, ...lost];
    const followed = changed.filter((move) => expected.includes(move) === legal.includes(move));
    const effect = changed.length
      ? `Now legal: ${named(gained)}. No longer legal: ${named(lost)}. ` +
        `The edited model has ${followed.length} of these ${changed.length} right.`
      : "No move's legality changes.";
    return `${BoardViews.squareName(square)} becomes ${this.setting.pieces[piece][0]}. ${effect}`;
  }

  #truth({ board, move, legal = [] }) {
    const { pieces, moves } = this.setting;
    const open = legal.map((choice) => moves[choice][1]);
    return this.#grid("True board", board, (square) => ({
      marks: { focus: square === moves[move]?.[1], legal: open.includes(square) },
      note: `${BoardViews.squareName(square)} is ${pieces[board[square]][0]}${open.includes(square) ? ", and can be played" : ""}.`,
    }));
  }

  #reading(layer, read, board) {
    const wrong = read.filter((piece, square) => piece !== board[square]).length;
    return this.#grid(`Probe at layer ${layer}: ${wrong} wrong`, read, (square) => ({
      marks: { wrong: read[square] !== board[square] },
      note: `The probe reads ${BoardViews.squareName(square)} as ${this.setting.pieces[read[square]][0]}.`,
    }));
  }

  #forecast(title, board, [legal, expected, percents], edited) {
    const { moves } = this.setting;
    const illegal = expected.filter((move) => !legal.includes(move));
    const missed = legal.filter((move) => !expected.includes(move));
    const percent = (move) => percents[expected.indexOf(move)];
    return this.#grid(`${title}: ${legal.length - missed.length} of ${legal.length} legal`, board, (square) => {
      const here = (list) => list.filter((move) => moves[move][1] === square);
      const told = [
        ...here(expected).map((move) => `${moves[move][0]} ${percent(move)}%${illegal.includes(move) ? " (illegal)" : ""}`),
        ...here(missed).map((move) => `${moves[move][0]} is legal but not expected`),
      ];
      return {
        value: here(expected).reduce((sum, move) => sum + percent(move) / 100, 0) || null,
        marks: { legal: here(legal).length, missed: here(missed).length, focus: square === edited, wrong: here(illegal).length },
        note: told.length ? `${title}: ${told.join(", ")}.` : undefined,
      };
    });
  }

  // `describe(square)` gives what a cell has beside its piece.
  #grid(title, board, describe) {
    const cells = board.map((piece, square) => {
      const place = this.setting.first_rank_on_top ? square : square ^ 56;
      const name = BoardViews.squareName(square);
      const [, label, backing] = this.setting.pieces[piece];
      const data = { square: name, piece, picture: label, dark: ((place >> 3) + place) % 2 };
      if (place % 8 === 0) data.rank = name[1];
      if (place >= 56) data.file = name[0];
      const { marks = {}, ...rest } = describe(square);
      const present = Object.keys(marks).filter((mark) => marks[mark]);
      return { place, link: square, name, label, backing, data, marks: present, ...rest };
    });
    return { title, rows: 8, columns: 8, cells };
  }
}
