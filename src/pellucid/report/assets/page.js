"use strict";

// Adds a new element to `parent`. Its text is never read as markup.
function addElement(parent, tag, className = "", text = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { className, textContent: text }));
}

// How far each arrow key moves, as [down, right].
const ARROWS = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };

// Any element with a `data-tip` shows it when it is pointed at, tapped or reached by keyboard.
const Tip = {
  box: document.getElementById("tip"),
  owner: null,

  show(owner) {
    Tip.owner?.classList.remove("tipped");
    Tip.owner = owner;
    Tip.box.hidden = !owner;
    if (!owner) return;
    owner.classList.add("tipped");
    Tip.box.textContent = owner.dataset.tip;
    const { left, width, top, bottom } = owner.getBoundingClientRect();
    const { offsetWidth, offsetHeight } = Tip.box;
    const centred = left + (width - offsetWidth) / 2;
    const room = document.documentElement.clientWidth - offsetWidth - 4;
    Tip.box.style.left = `${Math.max(4, Math.min(centred, room))}px`;
    Tip.box.style.top = `${top > offsetHeight + 12 ? top - offsetHeight - 8 : bottom + 8}px`;
  },
};

for (const kind of ["pointermove", "pointerdown", "focusin"]) {
  document.addEventListener(kind, ({ target }) => {
    // A tap also focuses the map around its cell, which must not hide the cell's tip.
    if (kind === "focusin" && target.contains(Tip.owner) && target !== Tip.owner) return;
    Tip.show(target.closest?.("[data-tip]") ?? null);
  });
}
document.addEventListener("keydown", ({ key }) => key === "Escape" && Tip.show(null));
document.documentElement.addEventListener("mouseleave", () => Tip.show(null));
// The keyboard scrolls to what it reaches, so its tip moves along for as long as that is in view.
document.addEventListener("scroll", () => {
  const place = Tip.owner?.closest(":focus-visible") && Tip.owner.getBoundingClientRect();
  Tip.show(place && place.bottom > 0 && place.top < innerHeight ? Tip.owner : null);
}, true);

// What scrolls sideways has to be reachable by keyboard.
const sideways = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    if (target.scrollWidth > target.clientWidth) target.tabIndex = 0;
    else target.removeAttribute("tabindex");
  }
});
document.querySelectorAll(".scroll").forEach((element) => sideways.observe(element));

// In a notebook, the frame grows to fit the page.
if (window.frameElement) {
  new ResizeObserver(() => {
    window.frameElement.style.height = `${document.body.scrollHeight + 2}px`;
  }).observe(document.body);
}
