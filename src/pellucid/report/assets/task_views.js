"use strict";

// The views of one position of a trace, which is what `TokenTask.solve` gives.
const TaskViews = {
  MOST_LINES: 3,
  partName: ({ name, size }) => (size ? `head ${name}` : name),

  // A column for each token, whose heading is a button that chooses that position. Each of `rows`
  // has a title and a text for each token, and may have a class and a strength of colour for each.
  // `room` is the width to fill, in pixels.
  strip(table, tokens, at, rows, room) {
    const hadFocus = table.contains(document.activeElement);
    // It wraps as text does, if a few lines will hold it. Otherwise it scrolls.
    const widthOf = (texts) => 8 + 8 * Math.max(3, ...texts.map((text) => text.length));
    const widest = Math.max(widthOf(tokens), ...rows.map(({ cells }) => widthOf(cells)));
    const fitting = Math.floor((room - widthOf(rows.map(({ title }) => title))) / widest);
    const lines = Math.ceil(tokens.length / fitting);
    const perLine = fitting > 0 && lines <= TaskViews.MOST_LINES && rows.length <= 12 ? Math.ceil(tokens.length / lines) : tokens.length;
    const mayScroll = perLine > fitting;
    table.classList.toggle("long", mayScroll);
    const firsts = [...tokens.keys()].filter((position) => position % perLine === 0);
    const numbers = { title: "position", className: "numbers", cells: Array.from(tokens.keys(), String) };
    const headings = { title: "reads" };
    TaskViews.fill(table, firsts, () => "tbody", (body, first) => {
      const positions = [...tokens.keys()].slice(first, first + perLine);
      TaskViews.fill(body, [numbers, headings, ...rows], () => "tr", (line, row) => {
        TaskViews.set(line, { className: row.className ?? "" });
        TaskViews.fill(line, [null, ...positions], (position) => (position === null || row === headings ? "th" : "td"), (cell, position) => {
          if (position === null) TaskViews.set(cell, { scope: "row", textContent: row.title });
          else if (row === headings) TaskViews.heading(cell, tokens[position], position, position === at);
          else TaskViews.cell(cell, row.cells[position] ?? "", row.strengths?.[position]);
        });
      });
    });

    const chosen = table.querySelector('[aria-current="true"]');
    if (hadFocus) chosen.focus({ preventScroll: true });
    if (mayScroll) TaskViews.reveal(chosen, table.parentElement, table.querySelector("th").offsetWidth);
  },

  // Gives `parent` a child for each item. Those that it has are used again, which is faster than making new ones.
  fill(parent, items, tagOf, draw) {
    while (parent.children.length > items.length) parent.lastChild.remove();
    items.forEach((item, index) => draw(parent.children[index] ?? addElement(parent, tagOf(item)), item));
  },

  // Setting a property to what it already is would still make the browser draw it again.
  set(element, properties) {
    for (const [name, value] of Object.entries(properties)) if (element[name] !== value) element[name] = value;
  },

  heading(cell, token, position, isChosen) {
    const button = cell.firstChild ?? addElement(cell, "button");
    TaskViews.set(cell, { scope: "col" });
    TaskViews.set(button, { type: "button", textContent: token, tabIndex: isChosen ? 0 : -1 });
    TaskViews.set(button, { ariaLabel: `${token}, position ${position}`, ariaCurrent: String(isChosen) });
    button.dataset.position = position;
  },

  cell(cell, text, strength) {
    TaskViews.set(cell, { textContent: text, className: strength === undefined ? "" : "share" });
    if (strength !== undefined) cell.style.setProperty("--strength", `${Math.round(45 * strength)}%`);
  },

  // The row of a head or a recurrent layer, given how much it takes from each position.
  looking(part, looks, isOff) {
    const total = Rows.sum(looks) || 1;
    const strengths = Array.from(looks, (amount) => amount / total);
    const cells = strengths.map((share) => (share >= 0.005 ? (100 * share).toFixed(0) : ""));
    return { title: TaskViews.partName(part) + (isOff ? " (off)" : ""), className: isOff ? "off" : "", cells, strengths };
  },

  // Scrolls sideways, and never the page, until an element is clear of the column of names.
  reveal(element, scroller, namesWidth) {
    const inner = element.getBoundingClientRect();
    const outer = scroller.getBoundingClientRect();
    scroller.scrollLeft += Math.max(0, inner.right + 4 - outer.right) - Math.max(0, outer.left + namesWidth - inner.left);
  },

  // Each of `bars` has a name, a value and the text to show for it. They share one scale.
  bars(list, bars, least = 0) {
    const low = Math.min(0, ...bars.map(({ value }) => value));
    const span = Math.max(least, ...bars.map(({ value }) => value)) - low || 1;
    list.replaceChildren();
    for (const { name, value, text } of bars) {
      const row = addElement(list, "li");
      addElement(row, "span", "name", name);
      const bar = addElement(addElement(row, "span", "track"), "i", value < 0 ? "negative" : "");
      bar.style.marginLeft = `${(100 * (Math.min(0, value) - low)) / span}%`;
      bar.style.width = `${(100 * Math.abs(value)) / span}%`;
      addElement(row, "span", "number", text);
    }
  },

  // A chance is never rounded to all or nothing.
  percent(chance) {
    if (chance > 0.9995) return "over 99.9%";
    return chance < 0.0005 ? "under 0.1%" : `${(100 * chance).toFixed(1)}%`;
  },

  number: (value) => value.toFixed(2).replace(/^-(0\.00)$/, "$1").replace("-", "−"),
};
