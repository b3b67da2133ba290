"use strict";

// A game that the reader plays. The address keeps its moves, the one that shows, and any edit.
for (const block of document.querySelectorAll(".boards.played")) {
  const data = JSON.parse(block.firstElementChild.textContent);
  const { setting, choices } = data;
  const model = new BoardModel(setting, data.model);
  const views = new BoardViews(setting);
  const nameOf = (move) => setting.moves[move][0];
  const squares = Array.from({ length: 64 }, (_, square) => BoardViews.squareName(square));
  let game, position, picked;

  function showAnswer({ forecast, best, legal }) {
    const isLegal = forecast && legal.includes(best);
    const judgement = block.querySelector(".judgement");
    block.querySelector(".entry output").textContent = forecast ? nameOf(best) : "none";
    judgement.textContent = forecast ? `is its first choice for the next move, and is ${isLegal ? "legal" : "illegal"}` : "";
    judgement.dataset.tone = forecast && !isLegal ? "wrong" : "";
    block.querySelector('[data-action="reply"]').setAttribute("aria-disabled", !isLegal);
  }

  // While the slider is dragged, this draws moves that the address does not hear of.
  function scenesFor(chosen) {
    if (!game) return [];
    position = model.position(game, +chosen.get("Move"));
    showAnswer(position);
    return [views.scene(position, +chosen.get("Layer"), chosen.get("Edit"), picked)];
  }

  function oneOf(name, text, options, which) {
    if (!options.includes(text)) throw new Refusal(`There is no ${name} ${Refusal.quote(text)}; choose ${which}.`);
    return text;
  }

  // With no `move`, the last one shows.
  function show({ input, move, layer, edit, square }) {
    const replayed = Rules.replay(input);
    const numbers = replayed.map((_, number) => String(number));
    const isUntouched = input === data.input && move === "";
    const chosen = {
      Move: oneOf("move", move || (isUntouched ? data.chosen.Move : numbers.at(-1)), numbers, `one up to ${numbers.at(-1)}`),
      Layer: oneOf("layer", layer, choices.Layer, `one up to ${choices.Layer.at(-1)}`),
      Edit: oneOf("edit", edit, choices.Edit, choices.Edit.join(" or ")),
    };
    picked = square ? squares.indexOf(oneOf("square", square, squares, "one from a1 to h8")) : undefined;
    game = replayed;
    choices.Move = numbers;
    draw(chosen);
  }

  // Any later moves of the game are dropped.
  function play(move) {
    const moves = [...game.slice(1, position.number + 1).map((state) => state.move), move];
    live.change(wholeGame(moves.map(nameOf).join(" ")));
  }

  const wholeGame = (input) => ({ input, move: input === data.input ? String(Rules.replay(input).length - 1) : "", square: "" });
  const defaults = { input: data.input, move: "", layer: data.chosen.Layer, edit: data.chosen.Edit, square: "" };
  const live = new LiveState(block, defaults, show);
  const draw = showGrids(block, data, scenesFor, (name, option) => live.change({ [name.toLowerCase()]: option }));
  live.start(wholeGame);

  BoardViews.onSquare(block, (square) => {
    const move = position.legal.find((legal) => setting.moves[legal][1] === square);
    if (position.board[square]) live.change({ square: square === picked ? "" : squares[square] });
    else if (move !== undefined) play(move);
    else block.querySelector(".remark").textContent = Rules.refusal(squares[square], position);
  });
  block.querySelector('[data-action="restart"]').addEventListener("click", () => live.change(wholeGame("")));
  block.querySelector('[data-action="reply"]').addEventListener("click", () => {
    if (position.legal.includes(position.best)) play(position.best);
  });
  document.addEventListener("keydown", ({ key }) => key === "Escape" && picked !== undefined && live.change({ square: "" }));
}
