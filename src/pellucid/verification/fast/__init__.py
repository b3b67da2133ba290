"""The fast exhaustive pass, for any stack and any token task.

`forward.py` writes the model as traces that go on from a shared prefix, with a bound on rounding
beside each value. `walk.py` runs them over a batch, and `checker.py` makes a pass of that.
"""
