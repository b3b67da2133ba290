"use strict";

for (const map of document.querySelectorAll(".heatmap")) {
  const { values, strengths, rows, columns, axes } = JSON.parse(map.firstElementChild.textContent);
  const add = (parent, tag, className = "", text = "") =>
    parent.appendChild(Object.assign(document.createElement(tag), { className, textContent: text }));
  const label = (parent, names) => {
    const every = names.length > 24 ? Math.ceil(names.length / 10) : 1;
    names.forEach((name, index) => add(parent, "span", "", index % every ? "" : name));
    return Math.ceil(names.length / every);
  };

  map.classList.toggle("wide", columns.length > 12);
  const longest = Math.max(rows.length, columns.length);
  const turned = columns.length <= 24 && columns.some((name) => name.length > 2);
  label(add(map, "div", turned ? "columns turned" : "columns"), columns);
  const sizes = {
    "labelled-rows": label(add(map, "div", "rows"), rows),
    rows: rows.length,
    columns: columns.length,
    cell: `${Math.min(40, Math.max(400 / longest, columns.length > 3 * rows.length ? 22 : 0))}px`,
    gap: longest > 40 ? "0px" : "1px",
  };
  for (const [name, size] of Object.entries(sizes)) map.style.setProperty(`--${name}`, size);
  add(map, "div", "y", axes[0]);
  add(map, "div", "x", axes[1]);

  const cells = add(map, "div", "cells");
  values.forEach((line, row) => line.forEach((value, column) => {
    const cell = add(cells, "i");
    if (value === null) return;
    const strength = strengths[row][column] ?? 0;
    cell.style.setProperty("--tone", `var(--series-${strength < 0 ? 1 : 0})`);
    cell.style.setProperty("--strength", `${Math.abs(strength) * 100}%`);
    cell.dataset.tip = `${axes[0]} ${rows[row]}, ${axes[1]} ${columns[column]}: ${value}`;
  }));
}
