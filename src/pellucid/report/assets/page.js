"use strict";

// Any element with a `data-tip` attribute shows it beside the pointer.
document.addEventListener("pointermove", (event) => {
  const tip = document.getElementById("tip");
  const text = event.target.closest?.("[data-tip]")?.dataset.tip;
  tip.hidden = !text;
  if (!text) return;
  tip.textContent = text;
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 4))}px`;
  tip.style.top = `${Math.max(0, event.clientY - tip.offsetHeight - 10)}px`;
});

// In a notebook, the frame grows to fit the page.
if (window.frameElement) {
  new ResizeObserver(() => {
    window.frameElement.style.height = `${document.body.scrollHeight + 2}px`;
  }).observe(document.body);
}
