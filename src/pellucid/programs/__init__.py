"""Decompiling a transformer into a short program, and the language of those programs.

`decompiling.decompile(task, model)` is the way in. It `observes` the model, finds where its `heads`
look, `searches` for the terms that predict its outputs, `writes` them as lines, and measures their
`agreement`. A written program imports `language`, so nothing is imported here: PyTorch would slow
its start.

A `program.Program` is plain data, and `model_dump()` gives it as JSON:

    {"outputs": 14, "constants": {"ANS": 12}, "lines": [
      {"name": "to_largest", "holds": "attention", "head": "0.1", "comment": "Head 0.1 looks ...",
       "value": ["select", 0, 1, ["+", ["*", 1.8, ["largest", "token"]], ...]]},
      {"name": "largest_token", "holds": "token", "head": "0.1", "comment": "...",
       "value": ["gather", "to_largest", "token"]},
      ...
      {"name": "answer", "holds": "answer", "head": null, "comment": "...",
       "value": ["choose", ["+", "from_largest_token", ...]]}]}

A line's `value` is an expression, which is one of:

- a number;
- a name: `token`, `position`, `output`, one of the `constants`, or an earlier line's;
- a table, `{"3": 0.5}`, from values to numbers or to further tables;
- a list of an operation and its arguments. The operation is `+`, `*`, `select`, or a function in
  `language`, which defines each in a few lines of NumPy.

`holds` says what a line has at each position:

| `attention` | a weight for each position up to its own |
| `token`, `position`, `number` | a mixture: a share for each value of that kind |
| `amount` | one number |
| `scores` | a number for each output |
| `answer` | the output that is chosen |

`Program.values(tokens)` gives every line's value, and `Program.source()` the Python file.
"""
