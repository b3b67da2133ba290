"""The notebook in which a student begins an exercise."""

import json
from typing import Any

from pellucid.judge.exercise import Exercise

_IMPORTS = "import math\n\nimport torch\nfrom torch import nn\n\nimport pellucid"
_KERNEL = {"display_name": "Python 3", "language": "python", "name": "python3"}


def notebook(name: str, exercise: Exercise) -> str:
    cells = [
        _cell("task", "markdown", f"# {exercise.summary}\n\n{exercise.statement}"),
        _cell("imports", "code", _IMPORTS),
        _cell("answer", "code", exercise.stub),
        _cell("check", "code", f'pellucid.check("{name}", {exercise.names[0]})'),
    ]
    metadata = {"kernelspec": _KERNEL, "language_info": {"name": "python"}}
    document = {"cells": cells, "metadata": metadata, "nbformat": 4, "nbformat_minor": 5}
    return json.dumps(document, indent=1) + "\n"


def _cell(label: str, kind: str, text: str) -> dict[str, Any]:
    cell = {"cell_type": kind, "id": label, "metadata": {}, "source": text.splitlines(True)}
    return cell | {"execution_count": None, "outputs": []} if kind == "code" else cell
