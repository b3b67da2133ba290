"""One command that trains, verifies and explains a small model."""

from pathlib import Path

from pellucid import studies
from pellucid.api.explain import Explanation, explain
from pellucid.api.runs import load
from pellucid.api.train import Trained, check_seed, new_folder, train
from pellucid.api.verify import verify
from pellucid.core.results import Result
from pellucid.core.verdict import Verdict


class Demo(Result):
    train: Trained
    verify: Verdict
    explain: Explanation

    @property
    def failed(self) -> bool:
        return self.verify.failed

    def __str__(self) -> str:
        return f"{str(self.train).splitlines()[0]}\n{self.verify}\n{self.explain}"


def demo(*, out: str | Path | None = None, seed: int = 0) -> Demo:
    """Train a small model, check it on every input, and write its report.

    Args:
        out: The run's folder. The default is a new one in `runs/`.
        seed: Decides the first weights and every batch.
    """
    check_seed(seed)
    trained = train(studies.DEMO, out=out or new_folder("demo"), seed=seed)
    run = load(trained.run)
    return Demo(train=trained, verify=verify(run), explain=explain(run))
