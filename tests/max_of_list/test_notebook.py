from pathlib import Path

import nbclient
import nbformat

NOTEBOOK = Path(__file__).parents[2] / "examples" / "max_of_list.ipynb"


def test_the_worked_solution_runs_and_shows_what_it_says(tmp_path):
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    nbclient.NotebookClient(notebook, timeout=600).execute(cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    printed = "".join(output.get("text", "") for output in outputs)
    for words in ("Verified: right on all 100,000", "(wrong: the answer is 8", "Search found"):
        assert words in printed
    assert sum("<iframe" in output.get("data", {}).get("text/html", "") for output in outputs) >= 9
