"use strict";

// Draws a matrix in `map`, in place of any that was there. A value of null is a blank cell.
// `axes` names the rows and the columns. Each cell's colour, from -1 to 1, is its value over
// `limit` (by default the largest), unless `strengths` gives it.
function drawHeatmap(map, { values, rows, columns, axes, limit, strengths }) {
  const all = values.flat().filter((value) => value !== null);
  limit ||= all.reduce((most, value) => Math.max(most, Math.abs(value)), 0) || 1;
  const written = (value, digits) => Number.isInteger(value)
    ? value.toLocaleString("en")
    : String(+value.toPrecision(digits));

  function paint(element, strength) {
    element.style.setProperty("--tone", `var(--series-${strength < 0 ? 1 : 0})`);
    element.style.setProperty("--strength", `${Math.min(1, Math.abs(strength)) * 100}%`);
  }

  function drawLabels(parent, names, most) {
    const every = names.length > most ? Math.ceil(names.length / 10) : 1;
    names.forEach((name, index) => addElement(parent, "span", "", index % every ? "" : name));
    return Math.ceil(names.length / every);
  }

  // A label that occurs twice says nothing of which cell is meant, so it is given its position.
  function places(axis, names) {
    const isRepeated = (name) => names.indexOf(name) !== names.lastIndexOf(name);
    return names.map((name, index) => `${axis} ${name}${isRepeated(name) ? ` at position ${index}` : ""}`.trim());
  }

  // [value, strength] for each swatch of the key. Given strengths follow no formula, so real cells stand for them.
  function swatches() {
    if (!strengths) {
      const lowest = all.some((value) => value < 0) ? -1 : 0;
      const highest = lowest === 0 || all.some((value) => value > 0) ? 1 : 0;
      return [0, 0.25, 0.5, 0.75, 1].map((share) => lowest + share * (highest - lowest)).map((s) => [s * limit, s]);
    }
    const flat = strengths.flat();
    const cells = values.flat().map((value, index) => [value, flat[index] ?? 0]).filter(([value]) => value !== null);
    const distinct = [...new Map(cells.map((cell) => [cell[1], cell])).values()].sort((a, b) => a[0] - b[0]);
    const evenly = [0, 0.25, 0.5, 0.75, 1].map((share) => distinct[Math.round(share * (distinct.length - 1))]);
    return [...new Set(evenly)].filter(Boolean);
  }

  function drawKey() {
    const key = addElement(map, "div", "key");
    for (const [value, strength] of swatches()) {
      const swatch = addElement(key, "span", "", written(value, 3));
      paint(swatch, strength);
    }
  }

  function drawCells() {
    const cells = addElement(map, "div", "cells");
    const [down, across] = [places(axes[0], rows), places(axes[1], columns)];
    values.forEach((line, row) => line.forEach((value, column) => {
      const cell = addElement(cells, "i");
      if (value === null) return;
      paint(cell, strengths ? strengths[row][column] ?? 0 : value / limit);
      cell.dataset.tip = `${down[row]}, ${across[column]}: ${written(value, 4)}`;
    }));
    return cells;
  }

  // The map is one stop for Tab. The arrow keys then go from cell to cell, passing over blanks.
  function followKeys(cells) {
    cells.tabIndex = 0;
    cells.setAttribute("role", "application");
    cells.setAttribute("aria-label", "Its values. Use the arrow keys to read them.");
    let last = cells.querySelector("[data-tip]");
    const current = () => (last = cells.contains(Tip.owner) ? Tip.owner : last);
    cells.addEventListener("pointerdown", ({ target }) => target.dataset.tip && (last = target));
    cells.addEventListener("focus", () => cells.matches(":focus-visible") && Tip.show(current()));
    cells.addEventListener("keydown", (event) => {
      if (!(event.key in ARROWS) || event.altKey || !current()) return;
      event.preventDefault();
      const [down, right] = ARROWS[event.key];
      const index = [...cells.children].indexOf(last);
      let row = Math.floor(index / columns.length) + down;
      let column = (index % columns.length) + right;
      for (; values[row]?.[column] === null; row += down) column += right;
      if (values[row]?.[column] !== undefined) last = cells.children[row * columns.length + column];
      last.scrollIntoView({ block: "nearest" });
      Tip.show(last);
    });
  }

  if (map.contains(Tip.owner)) Tip.show(null);
  map.replaceChildren();
  map.classList.toggle("wide", columns.length > 12);
  const longest = Math.max(rows.length, columns.length);
  const widest = Math.max(...columns.map((name) => name.length));
  const turned = widest > 2 || (widest > 1 && columns.length > 14 && columns.length <= 24);
  drawLabels(addElement(map, "div", turned ? "columns turned" : "columns"), columns, 24);
  const sizes = {
    "labelled-rows": drawLabels(addElement(map, "div", "rows"), rows, 24),
    rows: rows.length,
    columns: columns.length,
    cell: `${Math.min(40, Math.max(400 / longest, columns.length > 3 * rows.length ? 22 : 0))}px`,
    gap: longest > 40 ? "0px" : "1px",
  };
  for (const [name, size] of Object.entries(sizes)) map.style.setProperty(`--${name}`, size);
  addElement(map, "div", "y", axes[0]);
  addElement(map, "div", "x", axes[1]);
  followKeys(drawCells());
  drawKey();
}

// A map in a frame that is not shown waits for its turn, since a page may have hundreds.
function drawShownHeatmaps() {
  for (const script of document.querySelectorAll(".heatmap > script")) {
    if (!script.closest("[hidden]")) drawHeatmap(script.parentElement, JSON.parse(script.textContent));
  }
}
drawShownHeatmaps();
document.addEventListener("frameshown", drawShownHeatmaps);
