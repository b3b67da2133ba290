import textwrap

import pytest

from pellucid.studies import own

TINY = {"model.layers": 1, "model.d_model": 16, "model.heads": 2, "model.d_mlp": 16}
TINY |= {"train.steps": 8, "train.batch_size": 16, "train.logs": 2, "train.snapshots": 0}

ADDITION = """
    import pellucid

    @pellucid.task(inputs={"a": range(12), "b": range(12)}, answer=range(23), layout="a + b answer")
    def add(a, b):
        return a + b
"""


@pytest.fixture
def tiny():
    return dict(TINY)


@pytest.fixture
def write(tmp_path):
    """Writes a task file: by default, one that adds two numbers, with any replacements made."""

    def write_(*replacements, text=ADDITION, name="add.py"):
        text = textwrap.dedent(text)
        for old, new in replacements:
            assert old in text
            text = text.replace(old, new)
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write_


@pytest.fixture
def build():
    """The task that the trainer would see."""

    def build_(definition, **settings):
        chosen = own.study_of(definition).recipe("default").task.replace(**settings)
        return own.UserTask(chosen, definition)

    return build_
