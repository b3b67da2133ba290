"use strict";

// A typed product, worked out by Horner's loop around the network, and shown one call at a time.
// Numbers are BigInts, and a network reads them as lists of bits, with the lowest first.

const Bits = {
  length: (number) => number.toString(2).length,
  of: (number, width) => Uint8Array.from(number.toString(2).padStart(width, "0"), Number).reverse(),
  value: (bits) => BigInt(`0b${bits.toReversed().join("")}`),
};

// Each kind of network, as a function from the bits of x, y and p, and the gate, to what it writes.
const NETWORKS = {
  // The automaton that a cell's weights compute, as in `predict`. It also gives its states.
  automaton: ({ start, move, output, turn }) => (x, y, p, gate) => {
    const written = new Uint8Array(x.length);
    const walk = (first) => {
      const states = new Uint8Array(x.length + 1);
      states[0] = first;
      for (let i = 0; i < x.length; i++) {
        const symbol = x[i] + 2 * y[i] + 4 * p[i];
        written[i] = output[states[i]][symbol];
        states[i + 1] = move[states[i]][symbol];
      }
      return states;
    };
    const reading = walk(start[gate]);
    return { written, passes: [reading, walk(turn[reading.at(-1)])] };
  },

  // tcn.py's networks. `dilations` has a list for each, and `handovers` says which takes a width.
  convolution({ model, handovers, dilations }) {
    const weights = new Weights(model);
    return (x, y, p, gate) => {
      const route = handovers.filter((width) => x.length > width).length;
      const pass = new Pass(weights, x.length);
      const inputs = Array.from(x, (_, i) => Float64Array.of(x[i], y[i], p[i], gate).map((bit) => 2 * bit - 1));
      const stream = dilations[route].reduce((rows, dilation, index) => {
        const block = `networks.${route}.blocks.${index}`;
        const read = pass.norm(`${block}.norm`, rows);
        // The filter's weights are (output, input, 1, 3), so each input's three values go together.
        const windows = read.map((row, position) => {
          const window = new Float64Array(3 * row.length);
          for (let tap = 0; tap < 3; tap++) read[position + (tap - 1) * dilation]?.forEach((value, i) => (window[3 * i + tap] = value));
          return window;
        });
        return Rows.add(rows, pass.linear(`${block}.out`, Rows.each(pass.linear(`${block}.mix`, windows), Rows.gelu)));
      }, pass.linear(`networks.${route}.embed`, inputs));
      const logits = pass.linear(`networks.${route}.unembed`, pass.norm(`networks.${route}.norm`, stream));
      return { written: Uint8Array.from(logits, ([logit]) => logit > 0) };
    };
  },

  // For a network that stays out of the page: what it wrote in each call for the report's own product.
  recorded: ({ calls }) => (x, y, p, gate) => ({ written: Bits.of(BigInt(calls[[Bits.value(x), Bits.value(y), gate]]), x.length) }),
};

class LiveProduct {
  constructor(block) {
    this.block = block;
    this.data = JSON.parse(block.firstElementChild.textContent);
    this.network = NETWORKS[this.data.network.kind](this.data.network);
    this.#build();
    this.live = new LiveState(block, { input: this.data.example, call: "1" }, (state) => this.show(state));
    this.live.start((input) => ({ input, call: "1" }));
  }

  #build() {
    const controls = addElement(this.block, "div", "controls");
    const addButton = (text, step) => {
      const button = addElement(controls, "button", "", text);
      button.type = "button";
      button.dataset.step = step;
      button.addEventListener("click", () => {
        if (this.calls[this.index + step]) this.live.change({ call: String(this.index + step + 1) });
      });
      return button;
    };
    this.buttons = [addButton("Previous", -1), addButton("Next", 1)];
    this.slider = Object.assign(addElement(controls, "input"), { type: "range", min: 1, autocomplete: "off" });
    this.slider.setAttribute("aria-label", "Call");
    // A drag adds one entry to the history, when it ends.
    this.slider.addEventListener("input", () => this.#showCall(this.slider.value - 1));
    this.slider.addEventListener("change", () => this.live.change({ call: this.slider.value }));
    this.frame = addElement(this.block, "figure", "call");
    this.heading = addElement(this.frame, "figcaption");
    this.words = addElement(this.frame, "div", "prose");
    this.words.setAttribute("aria-live", "polite");
    const scroller = addElement(this.frame, "div", "scroll");
    scroller.tabIndex = 0;
    this.table = addElement(scroller, "table", "strip long");
    this.scan = addElement(this.frame, "p", "muted");
  }

  // `a b p`, with spaces or commas between them, or as `a * b mod p`.
  read(typed) {
    const text = typed.replace(/\*\*/g, "^").replace(/\s*\^\s*/g, "^");
    if (/[-+^]\s*[[(]|[\])]\s*\^|\d[[(]|[\])]\d/.test(text)) throw new Refusal("Brackets inside a number are not read; write it like 97 or 2^127-1.");
    const bare = text.replace(/[[\]()]/g, "").trim();
    const signed = bare.match(/^([^*x×]*)[*x×]([^*x×%]*)(?:mod|%)(.*)$/i)?.slice(1).map((word) => word.trim());
    // A comma separates only where spaces do not, so "1,000 7" is never three numbers.
    const words = signed ?? (/\s/.test(bare) ? bare.split(/\s+/).map((word) => word.replace(/,$/, "")) : bare.split(","));
    if (words.length !== 3) throw new Refusal("Give three numbers, like 6 × 7 mod 11, or 6 7 11.");
    const [a, b, p] = words.map((word, index) => this.#number(word, "abp"[index]));
    if (p < 2n) throw new Refusal(`The modulus is ${p}; give one of 2 or more.`);
    if (this.data.network.kind === "recorded" && `${a} × ${b} mod ${p}` !== this.data.example) throw new Refusal(this.data.advice);
    return { a, b, p };
  }

  #number(word, name) {
    const most = name === "p" ? this.data.widths.length - 1 : this.data.operandBits;
    const power = word.match(/^2\^(\d{1,9})([+-]\d{1,99})?$/);
    if (!power && !/^\+?\d+(_\d+)*$/.test(word)) throw new Refusal(`${name} is ${Refusal.quote(word)}; give a whole number from 0 up, like 97 or 2^127-1.`);
    const tooWide = new Refusal(`${name} has over ${most} bits, which is the most that this page takes; give a smaller number.`);
    if (power ? power[1] > most : word.length > 2 * most + 20) throw tooWide;
    const number = power ? (1n << BigInt(power[1])) + BigInt(power[2] ?? 0) : BigInt(word.replaceAll("_", ""));
    if (number < 0n) throw new Refusal(`${name} is negative; give a number from 0 up.`);
    if (Bits.length(number) > most) throw tooWide;
    return number;
  }

  // Every call of the network, as in horner.py: `b` is streamed against 1, and `a` against the result.
  multiply({ a, b, p }) {
    const width = this.data.widths[Bits.length(p)];
    const modulus = Bits.of(p, width);
    const calls = [];
    const stream = (name, operand, added) => {
      let total = new Uint8Array(width);
      [...operand.toString(2)].forEach((digit, place) => {
        const call = (kind, y, gate) => {
          calls.push({ kind, name, operand, place, x: total, y, modulus, gate });
          total = this.network(total, y, modulus, gate).written;
        };
        if (!this.data.wholeStep) call("double", total, 1);
        call(this.data.wholeStep ? "both" : "add", added, Number(digit));
      });
      return total;
    };
    const answer = Bits.value(stream("a", a, stream("b", b, Bits.of(1n, width))));
    return { calls, answer };
  }

  show(state) {
    const problem = this.read(state.input);
    const { a, b, p } = problem;
    if (this.key !== `${[a, b, p]}`) Object.assign(this, { key: `${[a, b, p]}` }, this.multiply(problem));
    const isRight = this.answer === (a * b) % p;
    Object.assign(this.block.querySelector("output"), { textContent: this.answer, className: this.answer > 10 ** 16 ? "long" : "" });
    const judgement = this.block.querySelector(".judgement");
    judgement.textContent = isRight ? "Right, by ordinary arithmetic." : `Wrong: the right answer is ${(a * b) % p}.`;
    judgement.dataset.tone = isRight ? "right" : "wrong";
    this.slider.max = this.calls.length;
    this.#showCall(/^\d+$/.test(state.call) && this.calls[state.call - 1] ? state.call - 1 : 0);
  }

  #showCall(index) {
    const call = this.calls[index];
    this.index = index;
    this.slider.value = index + 1;
    this.buttons.forEach((button) => button.setAttribute("aria-disabled", !this.calls[index + Number(button.dataset.step)]));
    const result = this.network(call.x, call.y, call.modulus, call.gate);
    const adding = call.gate ? "add" : "add nothing";
    const action = { double: "double", add: adding, both: `double, and ${adding}` }[call.kind];
    this.heading.textContent = `Call ${index + 1} of ${this.calls.length}: ${action}`;
    this.#describe(call, Bits.value(result.written));
    this.#tabulate(call, result);
    this.scan.textContent = result.passes
      ? "The cell scans from right to left, starting at bit 0, and does so twice. Each letter is its state after that bit; the states are explained further down."
      : "The network reads all the bits at once, in both directions. The lowest, bit 0, is on the right.";
  }

  #describe({ kind, name, operand, place, gate, ...bits }, got) {
    const [x, y, p] = [bits.x, bits.y, bits.modulus].map(Bits.value);
    const digits = operand.toString(2);
    this.words.replaceChildren();
    const reading = addElement(this.words, "p", "", `The loop reads ${name} = ${operand} from left to right, `);
    const binary = addElement(reading, "code", "", digits.slice(0, place));
    addElement(binary, "mark", "", digits[place]);
    binary.append(digits.slice(place + 1));
    reading.append(`, and is at its bit ${digits.length - 1 - place}, which is ${digits[place]}.`);

    const meaning = kind === "double" ? "To double the total, y is the total itself" : name === "b" ? "While b is read, y is 1" : "While a is read, y is what reading b gave";
    const sum = kind === "double" ? `${x} + ${y}` : `${kind === "both" ? "2 × " : ""}${x} + ${gate} × ${y}`;
    const right = ((kind === "both" ? 2n : 1n) * x + BigInt(gate) * y) % p;
    addElement(this.words, "p", "", `${meaning}. (${sum}) mod ${p} gives ${got}${got === right ? "" : `, not ${right}`}.`);
  }

  // The highest bit is on the left, as numbers are written.
  #tabulate({ x, y, modulus }, { written, passes = [] }) {
    this.table.replaceChildren();
    const addRow = (section, name, cells, tag = "td") => {
      const row = section.insertRow();
      addElement(row, "th", "", name).scope = "row";
      for (const cell of [...cells].reverse()) addElement(row, tag, "", cell);
      return row;
    };
    addRow(this.table.createTHead(), "bit", x.keys(), "th");
    const body = this.table.createTBody();
    for (const [name, bits] of [["x, the total", x], ["y", y], ["p", modulus]]) addRow(body, name, bits);
    passes.forEach((states, index) => {
      const [first, ...rest] = Array.from(states, (state) => this.data.network.names[state]);
      addRow(body, `${index ? "second" : "first"} pass ← from ${first}`, rest);
    });
    addRow(body, "the new total", written).className = "writes";
  }
}

const liveProducts = Array.from(document.querySelectorAll(".live-product"), (block) => new LiveProduct(block));
