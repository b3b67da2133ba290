"use strict";

// The language of decompiled programs, on one input. programs/language.py explains each step, and a
// test holds these to it. A value is a number, or a row for each position; one row, or one number
// in a row, stands for all.
const Language = (() => {
  function grid(rows, columns, valueAt) {
    return Array.from({ length: rows }, (_, i) => {
      const row = new Float64Array(columns);
      for (let j = 0; j < columns; j++) row[j] = valueAt(i, j);
      return row;
    });
  }
  const at = (value, i, j) => (typeof value === "number" ? value : value[i % value.length][j % value[0].length]);
  const elementwise = (combine) => (...values) => values.reduce((a, b) => {
    const [rows, columns] = [(x) => x.length ?? 1, (x) => x[0]?.length ?? 1].map((size) => Math.max(size(a), size(b)));
    return grid(rows, columns, (i, j) => combine(at(a, i, j), at(b, i, j)));
  });
  // A mixture often holds few of its values, so the others are skipped.
  function expected(mixture, numberOf) {
    let sum = 0;
    for (let value = 0; value < mixture.length; value++) if (mixture[value]) sum += mixture[value] * numberOf(value);
    return sum;
  }
  const weigh = (variable, numberOf) => variable.map((mixture) => Float64Array.of(expected(mixture, numberOf)));
  function relate(own, keys, numberOf) {
    const byKeyValue = grid(own.length, keys[0].length, (i, b) => expected(own[i], (a) => numberOf(a, b)));
    return grid(own.length, keys.length, (i, j) => Rows.dot(byKeyValue[i], keys[j]));
  }
  const key = (amount) => grid(amount[0].length, amount.length, (i, j) => amount[j][i]);
  const offset = (own, keys, by) => relate(own, keys, (a, b) => b - a === by);
  const nearAbove = (gap, reach) => (gap > 0 ? Math.max(reach - gap, 0) : 0);

  const steps = {
    "+": elementwise((a, b) => a + b),
    "*": elementwise((a, b) => a * b),
    gather: (head, variable) => grid(head.length, variable[0].length, (i, value) => expected(head[i], (j) => variable[j][value])),
    choose: (score) => score.map((row) => Rows.argmax(row.map((x) => Math.round(x * 1e9)))),
    is_: (variable, value) => weigh(variable, (x) => x === value),
    over: (variable, value) => weigh(variable, (x) => x > value),
    every: (variable, period, first) => weigh(variable, (x) => x % period === first),
    mean: (variable) => weigh(variable, (x) => x),
    square: (variable) => weigh(variable, (x) => x * x),
    table: (variable, row) => weigh(variable, (x) => row[x] ?? 0),
    threshold: (amount, level) => Rows.each(amount, (x) => Math.max(x - level, 0)),
    here: (score) => score.map((row, i) => Float64Array.of(row[i])),
    plus: (one, other) => grid(one.length, one[0].length + other[0].length - 1, (i, sum) => expected(one[i], (x) => other[i][sum - x] ?? 0)),
    count: (share) => grid(share.length, share.length + 1, (i, count) => Math.max(1 - Math.abs(share[i][0] * (i + 1) - count), 0)),
    key,
    largest: (variable) => key(weigh(variable, (x) => x)),
    smallest: (variable) => key(weigh(variable, (x) => -x)),
    same: (own, keys) => offset(own, keys, 0),
    previous: (position) => offset(position, position, -1),
    offset,
    mirror: (own, keys, total) => relate(own, keys, (a, b) => a + b === total),
    above: (own, keys) => relate(own, keys, (a, b) => b > a),
    below: (own, keys) => relate(own, keys, (a, b) => b < a),
    smallest_above: (own, keys, reach) => relate(own, keys, (a, b) => nearAbove(b - a, reach)),
    largest_below: (own, keys, reach) => relate(own, keys, (a, b) => nearAbove(a - b, reach)),
    nearest: (own, keys) => relate(own, keys, (a, b) => -Math.abs(b - a)),
    wave: (own, keys, turns, period, phase = 0) => relate(own, keys, (a, b) => Math.cos(2 * Math.PI * ((turns * (b - a)) / period - phase))),
    pairs: (own, keys, rows) => relate(own, keys, (a, b) => rows[a]?.[b] ?? 0),
  };

  // Each line's value by its name, as `Program.values` gives them.
  function values({ outputs, constants, lines }, tokens) {
    const oneHot = (numbers, size) => grid(numbers.length, size, (i, value) => numbers[i] === value);
    const length = tokens.length;
    const known = new Map(Object.entries({
      ...constants,
      token: oneHot(tokens, Math.max(...tokens) + 1),
      position: oneHot([...tokens.keys()], length),
      output: oneHot([...Array(outputs).keys()], outputs),
    }));
    const select = (layer, head, score = 0) => grid(length, length, (i, j) => (j > i ? -Infinity : at(score, i, j))).map(Rows.softmax);
    const evaluate = (value) => {
      if (Array.isArray(value)) return (value[0] === "select" ? select : steps[value[0]])(...value.slice(1).map(evaluate));
      return typeof value === "string" ? known.get(value) : value;
    };
    for (const { name, value } of lines) known.set(name, evaluate(value));
    return known;
  }

  return { steps, values };
})();

// The rows of a table with each line's value at each position, and under some the model's own.
function programRows(program, task, layers, trace) {
  const values = Language.values(program, trace.tokens.map((label) => task.numbers.get(label)));
  const written = new Map(trace.outputs.map(({ position, shown }) => [position, shown]));
  const largest = (mixture, label) => {
    const top = Rows.argmax(mixture);
    return label(top) + (mixture[top] > 0.95 ? "" : ` (${(100 * mixture[top]).toFixed(0)}%)`);
  };
  const cells = {
    answer: (output) => task.outputs[output],
    amount: ([amount]) => TaskViews.number(amount),
    scores: (row) => (row.some(Boolean) ? `${task.outputs[Rows.argmax(row)]}: ${row[Rows.argmax(row)].toFixed(1)}` : "0"),
    attention: (row) => largest(row, (position) => `→${position}`),
    token: (row) => largest(row, (token) => task.vocabulary[token]),
  };
  return program.lines.flatMap(({ name, holds, head }) => {
    const [layer, number] = head?.split(".").map(Number) ?? [];
    // These are fitted only where there is an output, as nothing later can read them.
    const isLate = holds === "scores" || holds === "answer" || layer === layers - 1;
    const row = (title, textAt, className = "") => (
      { title, className, cells: trace.tokens.map((_, position) => (isLate && !written.has(position) ? "" : textAt(position))) }
    );
    const own = values.get(name);
    const cell = cells[holds] ?? ((mixture) => largest(mixture, String));
    const rows = [row(name, (position) => cell(own[position % own.length]), holds === "answer" ? "writes" : "")];
    if (holds === "answer") rows.push(row("the model", (position) => written.get(position), "model writes"));
    if (holds === "attention") rows.push(row(`the model’s ${head}`, (position) => cell(trace.sites[`blocks.${layer}.attn.pattern`][position][number]), "model"));
    return rows;
  });
}
