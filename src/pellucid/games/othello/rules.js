"use strict";

// Othello's rules, for a report in which the reader plays. A test holds them to rules.py.
// A board has 0 for an empty square, 1 for black and 2 for white. Black is side 0.
const Rules = {
  name: (square) => "abcdefgh"[square % 8] + (1 + (square >> 3)),

  // The discs that would turn if `side` played on `square`.
  turned(board, side, square) {
    const turned = [];
    for (const down of [-1, 0, 1]) {
      for (const right of [-1, 0, 1]) {
        const line = [];
        let row = (square >> 3) + down;
        let column = (square % 8) + right;
        const disc = () => (column >= 0 && column < 8 ? board[8 * row + column] : 0);
        for (; disc() === 2 - side; row += down, column += right) line.push(8 * row + column);
        if (disc() === 1 + side) turned.push(...line);
      }
    }
    return turned;
  },

  legal: (board, side) => [...board.keys()].filter((square) => !board[square] && Rules.turned(board, side, square).length),

  start() {
    const board = Array(64).fill(0).with(27, 2).with(28, 1).with(35, 1).with(36, 2);
    return { board, following: 0, legal: Rules.legal(board, 0) };
  },

  // A side with no move passes. If neither has one, none follows.
  after({ board: before, following: mover }, move) {
    const taken = [move, ...Rules.turned(before, mover, move)];
    const board = before.map((disc, square) => (taken.includes(square) ? 1 + mover : disc));
    const following = [1 - mover, mover].find((side) => Rules.legal(board, side).length) ?? null;
    return { move, mover, board, following, legal: following === null ? [] : Rules.legal(board, following) };
  },

  refusal(name, { legal }) {
    const mend = legal.length ? `play one of ${legal.map(Rules.name).join(", ")}` : "the game has ended";
    return `${name} is illegal; ${mend}.`;
  },

  // The state at the start and after each move of a typed game. Bad text throws a Refusal.
  replay(text) {
    const states = [Rules.start()];
    // Move numbers, marks between moves and a closing score say nothing.
    const words = /([a-h][1-8])|(pass|pa|ps|--)|\d+\s*[.)]|(?:\d+[-:]\d+|[+-]\d+)\s*$|[\s,;.!?*>→–-]|(\S+)/g;
    for (const [, name, pass, stray] of text.toLowerCase().matchAll(words)) {
      const state = states.at(-1);
      const refuse = (cause) => {
        throw new Refusal(`Move ${states.length}: ${cause}`);
      };
      if (stray) refuse(`${Refusal.quote(stray)} is not a move; write a square from a1 to h8.`);
      if (pass && state.following === 1 - (state.mover ?? 1)) refuse("a pass is illegal while there is a move; leave it out.");
      if (!name) continue;
      const move = state.legal.find((square) => Rules.name(square) === name);
      if (move === undefined) refuse(Rules.refusal(name, state));
      states.push(Rules.after(state, move));
    }
    return states;
  },
};
