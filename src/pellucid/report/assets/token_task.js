"use strict";

// A token task without its rule: reading an input, spelling it, and taking the model's answer.
// Values are kept as their labels, since a number may be too long for JavaScript's own.

class TaskSlot {
  constructor(data) {
    Object.assign(this, data);
    this.width = this.lengths.at(-1);
  }

  // The label of the value that a word stands for, if any.
  value(word) {
    if (this.range) {
      if (!/^[+-]?\d{1,40}(\.0*)?$/.test(word)) return undefined;
      const [low, high, step] = this.range.map(BigInt);
      const number = BigInt(word.split(".")[0]);
      return number >= low && number <= high && (number - low) % step === 0n ? String(number) : undefined;
    }
    if (this.labels.includes(word)) return word;
    const isNumber = /^[+-]?[\d.]+$/.test(word);
    const alike = this.labels.filter((label) => label.toLowerCase() === word.toLowerCase() || (isNumber && +label === +word));
    return alike.length === 1 ? alike[0] : undefined;
  }

  filled(typed) {
    const isRunTogether = this.isList && this.letters && typed.length === 1 && [...typed[0]].every((letter) => this.value(letter));
    const words = isRunTogether ? [...typed[0]] : typed;
    const refusal = (cause) => new Refusal(`${cause}; ${this.name} is ${this.about}.`);
    const values = words.map((word) => this.value(word));
    if (values.includes(undefined)) throw refusal(`${Refusal.quote(words[values.indexOf(undefined)])} is not allowed`);
    if (!this.lengths.includes(values.length)) throw refusal(`That is ${values.length} value${values.length === 1 ? "" : "s"}`);
    if (this.distinct && new Set(values).size < values.length) throw refusal("A value is there twice");
    return values;
  }

  spell(values) {
    const groups = values.map((value) => {
      if (!this.digits) return [value];
      const base = BigInt(this.base);
      const rising = Array.from({ length: this.digits }, (_, place) => String((BigInt(value) / base ** BigInt(place)) % base));
      return this.reverse ? rising : rising.reverse();
    });
    return groups.flatMap((group, index) => (index && this.separator ? [this.separator, ...group] : group));
  }

  // The values that tokens spell, or null. They do if spelling those values gives them back.
  read(tokens) {
    const size = this.digits ?? 1;
    const values = [];
    for (let start = 0; start < tokens.length; start += size + (this.separator ? 1 : 0)) {
      const group = tokens.slice(start, start + size);
      if (!group.every((token) => (this.digits ? /^\d+$/.test(token) : this.value(token) === token))) return null;
      const falling = this.reverse ? group.reverse() : group;
      values.push(this.digits ? String(falling.reduce((sum, digit) => sum * BigInt(this.base) + BigInt(digit), 0n)) : group[0]);
    }
    const isWhole = this.varies || values.length === this.width;
    return isWhole && this.spell(values).join(" ") === tokens.join(" ") ? values : null;
  }

  show(values) {
    return this.isList ? `[${values.join(", ")}]` : values[0];
  }
}

// An input is a list of values for each slot.
class TokenTask {
  constructor(data) {
    Object.assign(this, data);
    this.slots = data.slots.map((slot) => new TaskSlot(slot));
    this.answer = new TaskSlot(data.answer);
    this.numbers = new Map(data.vocabulary.map((label, number) => [label, number]));
  }

  // Takes `12 30`, `12,30`, `[12, 30]`, `12+30=` and `a=12, b=30` alike.
  read(typed) {
    if (typed.length > 100_000) throw new Refusal("That is too long to be an input.");
    if (this.signs.includes(",") && /,\s*,/.test(typed)) throw new Refusal("A value is missing between two commas.");
    const names = new RegExp(`(^|[\\s,])(${this.slots.map((slot) => slot.name).join("|")})\\s*=`, "g");
    const isNameAValue = this.slots.some(({ name }) => this.slots.some((slot) => slot.value(name)));
    const items = this.#items(isNameAValue ? typed : typed.replace(names, "$1"));
    const groups = this.slots.length === 1 ? [this.#words(items)] : (this.#setApart(items) ?? this.#counted(items));
    return this.slots.map((slot, index) => slot.filled(groups[index]));
  }

  // The words and the signs, in order.
  #items(text) {
    const signs = this.signs.map((sign) => `\\u{${sign.codePointAt(0).toString(16)}}`).join("");
    return text.match(new RegExp(`[${signs}]|[^\\s${signs}]+`, "gu")) ?? [];
  }

  #isMarker(item, markers = this.markers) {
    const isValue = this.slots.some((slot) => slot.value(item) !== undefined);
    return markers.includes(item) || (!isValue && markers.some((marker) => marker.toLowerCase() === item.toLowerCase()));
  }

  #words(items) {
    return items.filter((item) => !this.signs.includes(item) && !this.#isMarker(item));
  }

  // Each slot's words, if some kind of break cuts the text into as many pieces as there are slots.
  #setApart(items) {
    const signs = (kind) => (item) => kind.includes(item) && this.signs.includes(item);
    const kinds = [(item) => this.#isMarker(item, this.between), signs("|;\t"), signs("[]()")];
    if (this.slots.filter((slot) => slot.varies).length > 1) kinds.push(signs(","));
    for (const isBreak of kinds) {
      const pieces = [[]];
      items.forEach((item) => (isBreak(item) ? pieces.push([item]) : pieces.at(-1).push(item)));
      // Nothing at all is an empty list between two bars, and between two brackets only as [].
      const isEmptyList = (piece, index) => piece.join("") === "[" && pieces[index + 1]?.[0] === "]";
      const filled = pieces.filter((piece, index) => this.#words(piece).length || isEmptyList(piece, index));
      const found = (isBreak("[") || isBreak("(") ? [filled] : [filled, pieces]).find((some) => some.length === this.slots.length);
      if (found) return found.map((piece) => this.#words(piece));
    }
    return null;
  }

  // Each slot's words, by how many it holds. A list that varies gets those that the others leave.
  #counted(items) {
    let words = this.#words(items);
    const varying = this.slots.filter((slot) => slot.varies);
    if (varying.length > 1) {
      if (words.length === this.slots.length) return words.map((word) => [word]);
      throw new Refusal(`It is not clear where each list ends; put ${this.#divider()} between them.`);
    }
    const fixed = this.slots.reduce((count, slot) => count + (slot.varies ? 0 : slot.width), 0);
    if (this.slots.every((slot) => slot.letters) && words.length < fixed) words = [...words.join("")];
    if (varying.length ? words.length < fixed : words.length !== fixed) {
      throw new Refusal(`That is ${words.length} value${words.length === 1 ? "" : "s"}; give ${this.about}.`);
    }
    const spare = words.length - fixed;
    return this.slots.map((slot) => words.splice(0, slot.varies ? spare : slot.width));
  }

  #divider() {
    return [..."|;\t"].find((sign) => this.signs.includes(sign));
  }

  // A text that `read` takes back.
  write(input) {
    const texts = input.map((values) => values.join(" "));
    if (this.slots.some((slot) => slot.isList)) return texts.join(` ${this.#divider()} `);
    const isSign = this.between.length === 1 && this.slots.length === 2 && this.signs.includes(this.between[0]);
    return texts.join(isSign ? ` ${this.between[0]} ` : " ");
  }

  prompt(input) {
    return this.promptWords.flatMap((word) => {
      const index = this.slots.findIndex((slot) => slot.name === word);
      return index < 0 ? [word] : this.slots[index].spell(input[index]);
    });
  }

  // What the model does when it is left to itself. `run(tokens, after)` makes a pass.
  solve(input, run, room) {
    const trace = { tokens: [], logits: [], sites: {}, outputs: [] };
    let pass = null;
    const feed = (labels) => {
      pass = run(labels.map((label) => this.numbers.get(label)), pass);
      trace.tokens.push(...labels);
      trace.logits.push(...pass.logits);
      for (const [site, rows] of Object.entries(pass.sites)) (trace.sites[site] ??= []).push(...rows);
    };
    const choose = (position) => {
      const logits = trace.logits[position];
      const best = Rows.argmax(logits);
      const lead = logits[best] - logits.reduce((most, x, index) => (index === best ? most : Math.max(most, x)), -Infinity);
      const output = { position, label: this.outputs[best], lead, shown: lead > 0 ? this.outputs[best] : "(a tie)" };
      trace.outputs.push(output);
      return output;
    };
    const write = (count, stop) => {
      const written = [];
      while (written.length < count && !(stop && written.at(-1)?.label === stop)) {
        if (trace.outputs.length && trace.tokens.length >= room) break;
        if (trace.outputs.length) feed([trace.outputs.at(-1).label]);
        written.push(choose(trace.tokens.length - 1));
      }
      return written;
    };

    feed(this.prompt(input));
    const count = this.#answerLength(input);
    let written = [];
    if (this.perPosition) {
      const length = trace.tokens.length;
      for (let position = Math.max(0, length - count); position < length; position++) written.push(choose(position));
    } else {
      const working = this.working ? write(this.working.span, this.working.stop) : [];
      trace.working = working.map((output) => output.shown).join(" ");
      const hasEnded = !this.working?.stop || working.at(-1)?.label === this.working.stop;
      if (hasEnded) written = write(count, this.answer.varies ? this.ending.at(-1) : null);
    }
    trace.answer = this.#shown(written.map((output) => output.shown));
    return trace;
  }

  // In tokens, with the ending. `counts` has a constant, and a factor for each slot's length.
  #answerLength(input) {
    if (!this.counts) return this.answer.span + this.ending.length;
    return Math.round(input.reduce((sum, values, index) => sum + values.length * this.counts[index + 1], this.counts[0]));
  }

  #shown(labels) {
    const end = labels.length - this.ending.length;
    const values = end >= 0 && labels.slice(end).join(" ") === this.ending.join(" ") && this.answer.read(labels.slice(0, end));
    return values ? this.answer.show(values) : labels.join(" ") || "nothing";
  }
}
