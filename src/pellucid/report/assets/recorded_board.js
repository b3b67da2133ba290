"use strict";

document.querySelectorAll(".boards.recorded").forEach(async (block) => {
  const data = JSON.parse(block.firstElementChild.textContent);
  const bytes = Uint8Array.from(atob(data.record), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  const positions = await new Response(stream).json();

  function positionAfter(number) {
    const [move, mover, following, board, readings, forecast, edits] = positions[number - 1];
    const reading = (layer) => readings[layer];
    return { number, move, mover, following, board, forecast, reading, edit: (kind, square) => edits[kind][square] };
  }

  let picked;
  const views = new BoardViews(data.setting);
  const draw = showGrids(block, data, (chosen) => [
    views.scene(positionAfter(+chosen.get("Move")), +chosen.get("Layer"), chosen.get("Edit"), picked),
  ]);
  BoardViews.onSquare(block, (square) => {
    picked = square === picked ? undefined : square;
    draw();
  });
  document.addEventListener("keydown", (event) => {
    if (event.key !== "Escape" || picked === undefined) return;
    picked = undefined;
    draw();
  });
});
