"use strict";

// Draws the scenes that `scenesFor(chosen options)` gives, and returns a way to draw them again,
// with any other options. `onChoice(name, option)` hears of each that the reader settles on.
function showGrids(block, { choices, chosen: first, marks }, scenesFor, onChoice) {
  const chosen = new Map(Object.entries(first));
  const isChosen = ([name, options]) => options.includes(chosen.get(name));
  const suits = ({ when = [] }) =>
    !when.length || when.some((alternative) => Object.entries(alternative).every(isChosen));

  // The link that a click or the keyboard has pinned in each scene. It outlasts a change of choice.
  const pinned = new Map();
  const markers = new Map();
  let isRefocusing = false;
  // Focus may be anywhere by now, such as on a choice's button.
  document.addEventListener("keydown", (event) => {
    if (event.key !== "Escape") return;
    pinned.clear();
    markers.forEach((mark) => mark());
  });

  function drawScene(scene) {
    const figure = addElement(block.querySelector(".scenes"), "figure", "scene");
    addElement(figure, "figcaption", "", scene.title);
    if ("remark" in scene) addElement(figure, "p", "remark", scene.remark);
    const views = addElement(figure, "div", "views");
    const notes = addElement(figure, "p", "notes muted");
    notes.setAttribute("aria-live", "polite");
    const overlay = scene.overlays.find(suits);
    const byGrid = scene.grids.filter(suits).map((grid) => drawGrid(views, scene, grid));
    const drawn = byGrid.flat();

    const mark = (link) => {
      for (const { cell, element } of drawn) {
        element.classList.toggle("marked", cell.link === link);
        showValue(element, overlay?.values[link]?.[cell.link] ?? cell.value ?? null, cell.shade ?? 0);
      }
      const told = drawn.filter(({ cell }) => cell.link === link).map(({ cell }) => cell.note);
      notes.textContent = told.filter(Boolean).join(" ");
    };
    // In each grid Tab stops at the pinned cell, so that going from grid to grid keeps it.
    const setTabStops = (link) => {
      for (const cells of byGrid) {
        const stop = cells.find(({ cell }) => cell.link === link) ?? cells[0];
        for (const one of cells) one.element.tabIndex = one === stop ? 0 : -1;
      }
    };
    for (const { cell, element } of drawn) {
      const pin = () => {
        pinned.set(scene, cell.link);
        setTabStops(cell.link);
        mark(cell.link);
      };
      // Scrolling puts a resting mouse over another cell, which is not a choice of that cell.
      element.addEventListener("pointermove", () => element.matches(".marked") || mark(cell.link));
      element.addEventListener("focus", () => isRefocusing || pin());
      element.addEventListener("click", pin);
    }
    setTabStops(pinned.get(scene));
    views.addEventListener("pointerleave", () => mark(pinned.get(scene)));
    markers.set(scene, mark);
    mark(pinned.get(scene));
  }

  function drawGrid(views, scene, grid) {
    const view = addElement(views, "div", grid.idle ? "view idle" : "view");
    const board = addElement(view, "div", "board");
    addElement(view, "div", "muted", grid.title);
    board.setAttribute("role", "group");
    board.setAttribute("aria-label", grid.title);
    board.style.setProperty("--rows", grid.rows);
    board.style.setProperty("--columns", grid.columns);
    const places = Array.from({ length: grid.rows * grid.columns }, () => addElement(board, "div", "place"));
    const drawn = grid.cells
      .toSorted((a, b) => a.place - b.place)
      .map((cell) => ({ cell, element: drawCell(places[cell.place], scene, cell) }));
    board.addEventListener("keydown", (event) => {
      if (!(event.key in ARROWS) || event.altKey) return;
      event.preventDefault();
      const from = drawn.findIndex(({ element }) => element === event.target);
      step(drawn, from, ARROWS[event.key], grid.columns)?.element.focus();
    });
    return drawn;
  }

  // Sideways is the next cell in reading order, which reaches cells that share a place.
  function step(drawn, from, [down, right], columns) {
    if (right) return drawn[from + right];
    const here = drawn[from].cell.place;
    const ahead = ({ cell }) => (cell.place - here) % columns === 0 && (cell.place - here) * down > 0;
    return down > 0 ? drawn.find(ahead) : drawn.findLast(ahead);
  }

  function drawCell(place, scene, cell) {
    const element = addElement(place, "div", "cell");
    place.style.setProperty("--sharing", Math.ceil(Math.sqrt(place.children.length)));
    element.dataset.link = cell.link;
    element.setAttribute("role", "img");
    element.setAttribute("aria-label", cell.note || cell.name || cell.label || `Cell ${cell.place + 1}`);
    Object.assign(element.dataset, cell.data);
    if ("picture" in cell) element.style.backgroundImage = `url(${scene.pictures[cell.picture]})`;
    addElement(element, "span", "value");
    if (cell.backing) addElement(element, "span", "label backing", cell.backing);
    if (cell.label) addElement(element, "span", "label", cell.label);
    for (const name of cell.marks ?? []) {
      addElement(element, "i", `mark ${marks[name].shape}-mark ${marks[name].tone}`).dataset.mark = name;
    }
    return element;
  }

  function showValue(element, value, ownShade) {
    const shown = element.firstElementChild;
    const shade = value ?? ownShade;
    shown.style.setProperty("--tint", shade < 0 ? "#ff6a00" : "#1463ff");
    // The root lets small values be seen.
    shown.style.setProperty("--strength", `${75 * Math.sqrt(Math.min(1, Math.abs(shade)))}%`);
    shown.textContent = Math.abs(value) >= 0.005 ? value.toFixed(2).replace("0.", ".") : "";
    if (value === null) delete element.dataset.value;
    else element.dataset.value = value;
  }

  function showChoice(group) {
    const name = group.getAttribute("aria-label");
    const index = choices[name].indexOf(chosen.get(name));
    group.querySelectorAll("[aria-pressed]").forEach((button, other) => button.setAttribute("aria-pressed", other === index));
    group.querySelector("output")?.replaceChildren(chosen.get(name));
    const slider = group.querySelector("input");
    if (slider) Object.assign(slider, { max: choices[name].length - 1, value: index, ariaValueText: chosen.get(name) });
  }

  function draw(options = {}) {
    for (const [name, option] of Object.entries(options)) chosen.set(name, option);
    block.querySelectorAll(".choice").forEach(showChoice);
    const shown = scenesFor(chosen).filter(suits);
    const cells = () => [...block.querySelectorAll(".board .cell")];
    const focused = cells().indexOf(document.activeElement);
    const isScrolledInto = block.getBoundingClientRect().top < 0;
    const countBefore = block.querySelectorAll(".scene").length;
    markers.clear();
    block.querySelector(".scenes").replaceChildren();
    block.querySelector(".nothing")?.toggleAttribute("hidden", shown.length > 0);
    shown.forEach(drawScene);
    // The cells are new, so the focus has to be handed on.
    isRefocusing = true;
    cells()[focused]?.focus({ preventScroll: true });
    isRefocusing = false;
    // With fewer scenes, the reader would be left looking at whatever comes after them.
    if (isScrolledInto && shown.length < countBefore) block.scrollIntoView();
  }

  for (const group of block.querySelectorAll(".choice")) {
    const name = group.getAttribute("aria-label");
    const buttons = group.querySelectorAll("button[aria-pressed]");
    const slider = group.querySelector("input");
    const show = (index) => draw({ [name]: choices[name][index] });
    const choose = (index) => (onChoice ? onChoice(name, choices[name][index]) : show(index));
    buttons.forEach((button, index) => button.addEventListener("click", () => choose(index)));
    slider?.addEventListener("input", () => show(+slider.value));
    slider?.addEventListener("change", () => onChoice && choose(+slider.value));
    for (const button of group.querySelectorAll("[data-step]")) {
      button.addEventListener("click", () => {
        slider.stepUp(+button.dataset.step);
        choose(+slider.value);
      });
    }
  }
  draw();
  return draw;
}

for (const block of document.querySelectorAll(".grids.listed")) {
  const data = JSON.parse(block.firstElementChild.textContent);
  showGrids(block, data, () => data.scenes);
}
