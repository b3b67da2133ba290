"""Totals over the positions so far, which a trace takes up where its prefix left them."""

from pellucid.kernels.traces.recording import Op, Recorder, Value


class Running:
    """The sum, or the largest, of something over the positions so far."""

    def __init__(self, recorder: Recorder, context: int, width: int, op: Op = Op.ADD) -> None:
        self.totals = recorder.lasting(1 + context, width)
        self.op = op

    def __call__(self, terms: Value, stop: int, wanted: int) -> Value:
        """Take in the positions just before `stop`, and give the totals at the last `wanted`."""
        for row, position in enumerate(range(stop - len(terms), stop)):
            before, after = self.totals[position], self.totals[position + 1]
            terms.recorder.record(self.op, after, before, terms[row])
        return self.totals[stop + 1 - wanted : stop + 1]
