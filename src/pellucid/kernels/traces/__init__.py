"""Array code that is recorded once, and then run on many inputs side by side.

The code is written for one input, on `Value`s, and a `Recorder` notes its steps. A machine runs
those for an input in each of its *lanes*: `tensors` on any device of PyTorch's, and `vectors` in a
Numba kernel, which is compiled once and serves every trace.
"""
