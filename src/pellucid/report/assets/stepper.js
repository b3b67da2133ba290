"use strict";

for (const stepper of document.querySelectorAll(".stepper")) {
  const frames = stepper.querySelectorAll(":scope > .frame");
  const controls = stepper.querySelector(":scope > .controls");
  const buttons = controls.querySelectorAll("button[aria-pressed]");
  const slider = controls.querySelector("input");
  const show = (chosen) => {
    frames.forEach((frame, index) => (frame.hidden = index !== chosen));
    buttons.forEach((button, index) => button.setAttribute("aria-pressed", index === chosen));
    controls.querySelector("output")?.replaceChildren(frames[chosen].dataset.label);
    slider?.setAttribute("aria-valuetext", frames[chosen].dataset.label);
    document.dispatchEvent(new Event("frameshown"));
  };
  buttons.forEach((button, index) => button.addEventListener("click", () => show(index)));
  slider?.addEventListener("input", () => show(+slider.value));
  for (const button of controls.querySelectorAll("[data-step]")) {
    button.addEventListener("click", () => {
      slider.stepUp(+button.dataset.step);
      show(+slider.value);
    });
  }
}
