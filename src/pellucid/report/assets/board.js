"use strict";

document.querySelectorAll(".grids.boards").forEach(async (block) => {
  const data = JSON.parse(block.firstElementChild.textContent);
  const bytes = Uint8Array.from(atob(data.record), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  const [positions, pieces, moves] = await new Response(stream).json();

  const squareName = (square) => "abcdefgh"[square % 8] + (1 + (square >> 3));
  const named = (list) => list.map((move) => moves[move][0]).join(" ") || "none";
  const without = (list, others) => list.filter((item) => !others.includes(item));
  const marked = (marks) => Object.keys(marks).filter((name) => marks[name]);

  // `describe(square)` gives what a cell has beside its piece.
  function grid(title, board, describe) {
    const cells = board.map((piece, square) => {
      const place = data.firstRankOnTop ? square : square ^ 56;
      const [file, rank] = squareName(square);
      const shown = { square: file + rank, piece, dark: ((place >> 3) + place) % 2 };
      if (place % 8 === 0) shown.rank = rank;
      if (place >= 56) shown.file = file;
      const [, label, backing] = pieces[piece];
      shown.picture = label;
      return { place, link: square, label, backing, data: shown, ...describe(square) };
    });
    return { title, rows: 8, columns: 8, cells };
  }

  function readingGrid(layer, read, board) {
    const wrong = read.filter((piece, square) => piece !== board[square]).length;
    return grid(`Probe at layer ${layer}: ${wrong} wrong`, read, (square) => ({
      marks: marked({ wrong: read[square] !== board[square] }),
      note: `The probe reads ${squareName(square)} as ${pieces[read[square]][0]}.`,
    }));
  }

  function forecastGrid(title, board, [legal, expected, percents], edited) {
    const [illegal, missed] = [without(expected, legal), without(legal, expected)];
    const percent = (move) => percents[expected.indexOf(move)];
    return grid(`${title}: ${legal.length - missed.length} of ${legal.length} legal`, board, (square) => {
      const here = (list) => list.filter((move) => moves[move][1] === square);
      const told = [
        ...here(expected).map((m) => `${moves[m][0]} ${percent(m)}%${illegal.includes(m) ? " (illegal)" : ""}`),
        ...here(missed).map((move) => `${moves[move][0]} is legal but not expected`),
      ];
      return {
        value: here(expected).reduce((sum, move) => sum + percent(move) / 100, 0) || null,
        marks: marked({
          legal: here(legal).length,
          missed: here(missed).length,
          focus: square === edited,
          wrong: here(illegal).length,
        }),
        note: told.length ? `${title}: ${told.join(", ")}.` : undefined,
      };
    });
  }

  // The fourth grid, and a sentence about it.
  function edit(kind, board, before, edits) {
    if (!(picked in edits)) {
      const title = `Click a piece to ${kind} it`;
      const why = picked === undefined ? "" : `${squareName(picked)} cannot be edited that way here.`;
      return [grid(title, board, () => ({})), why];
    }
    const [piece, after] = edits[picked];
    const [gained, lost] = [without(after[0], before[0]), without(before[0], after[0])];
    const followed = gained.length + lost.length - without(gained, after[1]).length -
      lost.filter((move) => after[1].includes(move)).length;
    const effect = gained.length + lost.length
      ? `Now legal: ${named(gained)}. No longer legal: ${named(lost)}. ` +
        `The edited model has ${followed} of these ${gained.length + lost.length} right.`
      : "No move's legality changes.";
    const changed = board.with(picked, piece);
    const sentence = `${squareName(picked)} becomes ${pieces[piece][0]}. ${effect}`;
    return [forecastGrid("After the edit", changed, after, picked), sentence];
  }

  let picked;
  const scene = { overlays: [] };
  const draw = showGrids(block, data, (chosen) => {
    const [move, title, board, readings, forecast, edits] = positions[chosen.get("Move") - 1];
    const [kind, layer] = [chosen.get("Edit"), chosen.get("Layer")];
    const [edited, remark] = edit(kind, board, forecast, edits[kind]);
    const truth = grid("True board", board, (square) => ({
      marks: marked({ focus: square === moves[move][1] }),
      note: `${squareName(square)} is ${pieces[board[square]][0]}.`,
    }));
    const grids = [truth, readingGrid(layer, readings[layer], board), forecastGrid("Next move", board, forecast), edited];
    block.toggleAttribute("data-edited", picked in edits[kind]);
    return [Object.assign(scene, { title, grids, remark })];
  });

  function pick(cell) {
    if (!cell?.dataset.square) return;
    picked = +cell.dataset.link === picked ? undefined : +cell.dataset.link;
    draw();
  }
  block.addEventListener("click", (event) => pick(event.target.closest(".cell")));
  block.addEventListener("keydown", (event) => {
    if (!["Enter", " "].includes(event.key) || !event.target.dataset.square) return;
    event.preventDefault();
    pick(event.target);
  });
  document.addEventListener("keydown", (event) => {
    if (event.key !== "Escape" || picked === undefined) return;
    picked = undefined;
    draw();
  });
});
