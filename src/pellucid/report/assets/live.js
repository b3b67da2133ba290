"use strict";

// What the pages that run a model share: a field to type in, and a state that the address keeps.

// Bad input. Its message is one line for the reader.
class Refusal extends Error {
  // What was typed, cut short enough to quote.
  static quote(text) {
    return `“${text.length > 24 ? `${text.slice(0, 24)}…` : text}”`;
  }
}

// A block's state is a few named texts. Each change adds to the browser's history, so a link and
// Back both work. `show(state)` draws one, or throws a Refusal before it has drawn anything.
class LiveState {
  #shownAddress = null;

  constructor(block, defaults, show) {
    this.defaults = defaults;
    this.show = show;
    this.field = block.querySelector(".entry input");
    this.problem = block.querySelector(".entry .problem");
  }

  // Draws the state that the address gives. `typed(text)` is what a new input changes.
  start(typed = (input) => ({ input })) {
    const enter = () => this.change(typed(this.field.value));
    this.field.addEventListener("keydown", (event) => event.key === "Enter" && !event.isComposing && enter());
    this.field.parentElement.querySelector("button").addEventListener("click", enter);
    addEventListener("hashchange", () => location.hash !== this.#shownAddress && this.#follow());
    this.#follow();
  }

  change(changes) {
    if (!this.#attempt({ ...this.state, ...changes })) return;
    // A notebook's frame has no address of its own.
    if (location.protocol === "about:") return;
    const address = new URLSearchParams(location.hash.slice(1));
    for (const [name, text] of Object.entries(this.state)) {
      if (text === this.defaults[name] && name !== "input") address.delete(name);
      else address.set(name, text);
    }
    location.hash = address;
    this.#shownAddress = location.hash;
  }

  #follow() {
    const address = new URLSearchParams(location.hash.slice(1));
    const named = Object.entries(this.defaults).map(([name, text]) => [name, address.get(name) ?? text]);
    this.#shownAddress = location.hash;
    if (this.#attempt(Object.fromEntries(named)) || this.state) return;
    const line = this.problem.textContent;
    this.#attempt(this.defaults);
    this.problem.textContent = line;
  }

  #attempt(state) {
    try {
      this.show(state);
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      this.problem.textContent = error.message;
      this.field.setAttribute("aria-invalid", this.state !== undefined && state.input !== this.state.input);
      return false;
    }
    this.state = state;
    this.field.value = state.input;
    this.field.removeAttribute("aria-invalid");
    this.problem.textContent = "";
    return true;
  }
}
