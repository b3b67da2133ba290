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
    table.replaceChildren();
    for (let first = 0; first < tokens.length; first += perLine) {
      const body = table.createTBody();
      const positions = [...tokens.keys()].slice(first, first + perLine);
      const addRow = (title, className = "") => {
        const row = addElement(body, "tr", className);
        addElement(row, "th", "", title).scope = "row";
        return row;
      };
      const numbers = addRow("position", "numbers");
      const headings = addRow("reads");
      for (const position of positions) {
        addElement(numbers, "td", "", position);
        const button = addElement(Object.assign(addElement(headings, "th"), { scope: "col" }), "button", "", tokens[position]);
        Object.assign(button, { type: "button", tabIndex: position === at ? 0 : -1 }).dataset.position = position;
        button.setAttribute("aria-label", `${tokens[position]}, position ${position}`);
        button.setAttribute("aria-current", position === at);
      }
      for (const { title, className, cells, strengths = [] } of rows) {
        const row = addRow(title, className);
        for (const position of positions) {
          const cell = addElement(row, "td", position < strengths.length ? "share" : "", cells[position] ?? "");
          if (position < strengths.length) cell.style.setProperty("--strength", `${Math.round(45 * strengths[position])}%`);
        }
      }
    }

    const chosen = table.querySelector('[aria-current="true"]');
    if (hadFocus) chosen.focus({ preventScroll: true });
    if (mayScroll) TaskViews.reveal(chosen, table.parentElement, table.querySelector("th").offsetWidth);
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
