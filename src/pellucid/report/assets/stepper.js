"use strict";

for (const stepper of document.querySelectorAll(".stepper")) {
  const frames = stepper.querySelectorAll(":scope > .frame");
  const controls = stepper.querySelector(":scope > .controls");
  const buttons = controls.querySelectorAll("button");
  const show = (chosen) => {
    frames.forEach((frame, index) => (frame.hidden = index !== chosen));
    buttons.forEach((button, index) => button.setAttribute("aria-pressed", index === chosen));
    controls.querySelector("output")?.replaceChildren(frames[chosen].dataset.label);
  };
  buttons.forEach((button, index) => button.addEventListener("click", () => show(index)));
  controls.querySelector("input")?.addEventListener("input", (event) => show(+event.target.value));
}
