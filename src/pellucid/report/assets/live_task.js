"use strict";

// A token task's model, run on what the reader types, with any parts and edges switched off.
class LiveTask {
  static LIKELIEST = 5;
  static MOST_SHARES = 16;
  // A lead that is smaller than this could be another way round in PyTorch's float32.
  static SURE_LEAD = 1e-3;

  constructor(block) {
    this.block = block;
    this.data = JSON.parse(block.firstElementChild.textContent);
    this.task = new TokenTask(this.data.task);
    this.stack = new Stack(this.data.model);
    this.switches = new Switches(this.stack, this.data.means);
    this.known = new Map(this.data.cases.map((known) => [this.task.write(known.input), known]));
    const instead = this.find(".instead") ? "mean" : "zero";
    const defaults = { input: this.task.write(this.data.example), off: "", instead, at: "" };
    this.live = new LiveState(block, defaults, (state) => this.show(state));
    this.#listen();
    this.#wireCircuits();
    this.#wireCases();
    this.live.start((input) => ({ input, at: "" }));
  }

  find(selector) {
    return this.block.querySelector(selector);
  }

  show(state) {
    const input = this.task.read(state.input);
    const off = [...new Set(state.off.split(",").filter(Boolean))];
    const toZero = state.instead === "zero" || !this.find(".instead");
    const options = this.switches.without(off, toZero);
    const solve = (given) => this.task.solve(input, (tokens, after) => this.stack.run(tokens, { ...given, after }), this.stack.room);
    const key = this.task.write(input);
    if (this.whole?.key !== key) this.whole = { key, ...solve({}) };
    const trace = off.length ? solve(options) : this.whole;
    const weakest = trace.outputs.reduce((one, other) => (other.lead < one.lead ? other : one), trace.outputs[0]);
    const isPosition = /^\d+$/.test(state.at) && +state.at < trace.tokens.length;
    const at = isPosition ? +state.at : (weakest?.position ?? trace.tokens.length - 1);
    // Measured before anything is drawn, which would make the browser lay the page out twice.
    const room = this.find(".attention").parentElement.clientWidth;
    Object.assign(this, { off, trace, at, room });

    Object.assign(this.find("output"), { textContent: trace.answer, className: trace.answer.length > 16 ? "long" : "" });
    this.#judge(this.known.get(key));
    this.#showSwitches(toZero);
    this.#showOutputs(options.sent);
    this.#showAttention();
    if (this.data.program) this.#showProgram();
  }

  #showAttention() {
    const { trace, at } = this;
    const written = trace.tokens.map((_, position) => trace.outputs.find((output) => output.position === position)?.shown ?? "");
    const rows = this.switches.parts.flatMap((part) => {
      const looks = this.switches.looks(trace, part, at);
      return looks ? [TaskViews.looking(part, looks, this.off.includes(part.name))] : [];
    });
    this.find(".looking").textContent = `Where position ${at} (${trace.tokens[at]}) looks, in percent`;
    TaskViews.strip(this.find(".attention"), trace.tokens, at, [{ title: "writes", className: "writes", cells: written }, ...rows], this.room);
  }

  // The program has no switches, so it stands beside the whole model.
  #showProgram() {
    const { whole } = this;
    whole.programRows ??= programRows(this.data.program, this.task, this.stack.settings.layers, whole);
    this.find(".whole-only").hidden = !this.off.length;
    TaskViews.strip(this.find(".program"), whole.tokens, Math.min(this.at, whole.tokens.length - 1), whole.programRows, this.room);
  }

  // The rule is Python and cannot run here, so an answer is judged only where the right one is known.
  #judge(known) {
    const { trace, whole, off } = this;
    const isSure = (some) => some.outputs.every(({ lead }) => lead > LiveTask.SURE_LEAD);
    const expected = known ? this.task.answer.show(known.expected) : this.data.alwaysRight && isSure(whole) ? whole.answer : null;
    const isRight = known && !off.length ? known.isRight : trace.answer === expected;
    const sentences = [];
    if (expected === null) sentences.push(this.data.unjudged);
    else if (!isRight) sentences.push(`Wrong: the right answer is ${expected}.`);
    else sentences.push(known || off.length ? "Right." : "Right, as the model was verified on every input.");
    if (off.length && whole.answer !== expected) sentences.push(`With nothing off, it gives ${whole.answer}.`);
    if (trace.working) sentences.push(`Its working: ${trace.working}`);
    const judgement = this.find(".judgement");
    judgement.textContent = sentences.join(" ");
    judgement.dataset.tone = expected === null ? "unknown" : isRight ? "right" : "wrong";
  }

  #showOutputs(sent) {
    const { trace, at, task } = this;
    const isOutput = trace.outputs.some(({ position }) => position === at) && task.outputs.length > 1;
    this.find(".outputs").hidden = !isOutput;
    this.find(".no-output").hidden = isOutput;
    if (!isOutput) return;
    const logits = trace.logits[at];
    const chances = Rows.softmax(logits);
    const ranked = [...logits.keys()].sort((a, b) => logits[b] - logits[a]).slice(0, LiveTask.LIKELIEST);
    const likeliest = ranked.map((output) => ({ name: task.outputs[output], value: chances[output], text: TaskViews.percent(chances[output]) }));
    this.find(".likeliest figcaption").textContent = `What it is likeliest to write at position ${at}`;
    TaskViews.bars(this.find(".likeliest ul"), likeliest, 1);

    const [first, second] = ranked;
    const shares = this.switches.shares(trace, at, first, second, sent);
    const largest = shares.toSorted((a, b) => Math.abs(b.share) - Math.abs(a.share)).slice(0, LiveTask.MOST_SHARES);
    const bars = shares.filter((some) => largest.includes(some)).map(({ part, share }) => ({ name: TaskViews.partName(part), value: share, text: TaskViews.number(share) }));
    const which = bars.length < shares.length ? `the ${bars.length} largest shares` : "each part’s share";
    const lead = TaskViews.number(logits[first] - logits[second]);
    this.find(".shares figcaption").textContent = `${task.outputs[first]} leads ${task.outputs[second]} by ${lead}: ${which}`;
    TaskViews.bars(this.find(".shares ul"), bars);
  }

  #showSwitches(toZero) {
    for (const element of document.querySelectorAll("[data-switch]")) {
      element.setAttribute("aria-checked", !this.off.includes(element.dataset.switch));
    }
    const list = this.find(".switched");
    const hadFocus = list.contains(document.activeElement);
    list.replaceChildren(this.off.length ? "Off:" : "Nothing is off.");
    const addButton = (text, label, off) => {
      const button = addElement(list, "button", "", text);
      button.type = "button";
      button.setAttribute("aria-label", label);
      button.addEventListener("click", () => this.live.change({ off: off.join(",") }));
    };
    for (const name of this.off) {
      const shown = name.replace(">", " → ");
      addButton(`${shown} ×`, `${shown}: switch back on`, this.off.filter((other) => other !== name));
    }
    if (this.off.length > 1) addButton("Switch all on", "Switch all on", []);
    if (hadFocus) (list.querySelector("button") ?? list).focus({ preventScroll: true });
    if (this.find(".instead")) this.find(".instead").value = toZero ? "zero" : "mean";
  }

  toggle(name) {
    const off = this.off.includes(name) ? this.off.filter((other) => other !== name) : [...this.off, name];
    this.live.change({ off: off.join(",") });
  }

  #listen() {
    for (const table of this.block.querySelectorAll(".strip")) {
      table.addEventListener("click", ({ target }) => target.dataset.position && this.live.change({ at: target.dataset.position }));
      table.addEventListener("keydown", (event) => {
        const last = this.trace.tokens.length - 1;
        const to = { ArrowLeft: this.at - 1, ArrowRight: this.at + 1, Home: 0, End: last }[event.key];
        if (to === undefined || event.altKey || event.metaKey) return;
        event.preventDefault();
        if (to >= 0 && to <= last) this.live.change({ at: String(to) });
      });
    }
    this.find(".instead")?.addEventListener("change", ({ target }) => this.live.change({ instead: target.value }));

    // Any edge can be named, as the drawing has only those of the circuit.
    const [from, to] = this.block.querySelectorAll(".any-edge select");
    const listReceivers = () => {
      const later = this.switches.receivers.filter(({ stage }) => stage > this.switches.find(from.value).part.stage);
      to.replaceChildren(...later.map(({ name }) => new Option(name)));
    };
    from.replaceChildren(...this.switches.parts.map(({ name }) => new Option(name)));
    from.addEventListener("change", listReceivers);
    listReceivers();
    this.find(".any-edge button").addEventListener("click", () => {
      const name = `${from.value}>${to.value}`;
      if (!this.off.includes(name)) this.toggle(name);
    });
  }

  // Makes a switch of each part and edge in the page's drawings of the model.
  #wireCircuits() {
    for (const drawn of document.querySelectorAll(".wiring :is([data-part], [data-sender])")) {
      const { part, sender, receiver } = drawn.dataset;
      if (part === "logits") continue;
      let element = drawn;
      if (!part) {
        // A wire is too thin to hit, so it gets a wide, clear twin.
        element = document.createElementNS(drawn.namespaceURI, "g");
        const twin = document.createElementNS(drawn.namespaceURI, "path");
        twin.setAttribute("d", drawn.getAttribute("d"));
        twin.classList.add("reach");
        drawn.replaceWith(element);
        element.append(twin, drawn);
      }
      const name = part ?? `${sender}>${receiver}`;
      element.dataset.switch = name;
      element.setAttribute("role", "switch");
      element.setAttribute("tabindex", 0);
      element.setAttribute("aria-label", part ? TaskViews.partName(this.switches.find(part).part) : `edge from ${sender} to ${receiver}`);
      const flip = () => {
        this.toggle(name);
        this.#returnFrom(element);
      };
      element.addEventListener("click", flip);
      element.addEventListener("keydown", (event) => {
        if (event.key !== "Enter" && event.key !== " ") return;
        event.preventDefault();
        flip();
      });
    }
  }

  // What is done from further down the report shows in this block, so the reader is brought here.
  #returnFrom(element) {
    if (this.block.contains(element)) return;
    this.find(".switched").focus({ preventScroll: true });
    this.block.scrollIntoView();
  }

  // Makes a button of each failure and closest call, here and in the report's table of them.
  #wireCases() {
    const addButton = (parent, text, input) => {
      const button = addElement(parent, "button", "case", text);
      button.type = "button";
      button.addEventListener("click", () => {
        this.live.change({ input, off: "", at: "" });
        this.#returnFrom(button);
      });
    };
    const cells = [...document.querySelectorAll(".loadable tbody td:first-child")];
    const listed = [...this.known].filter(([, known]) => known.listedAs);
    listed.forEach(([input, { listedAs }], rank) => {
      if (rank < LiveTask.LIKELIEST) addButton(this.find(".cases"), input || "nothing", input);
      const cell = cells.find((some) => some.textContent === listedAs);
      cell?.replaceChildren();
      if (cell) addButton(cell, listedAs, input);
    });
  }
}

const liveTasks = Array.from(document.querySelectorAll(".live-task"), (block) => new LiveTask(block));
