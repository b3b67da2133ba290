"""What import-linter's layers do not say."""

import re
from pathlib import Path

import pellucid

PACKAGE = Path(pellucid.__file__).parent


def test_nothing_outside_the_studies_imports_one():
    folders = [path.parent.name for path in PACKAGE.glob("studies/*/__init__.py")]
    assert "max_of_list" in folders
    named = re.compile(rf"pellucid\.studies(\.| import .*\b)({'|'.join(folders)})\b")
    outside = (path for path in PACKAGE.rglob("*.py") if PACKAGE / "studies" not in path.parents)
    assert [path for path in outside if named.search(path.read_text(encoding="utf-8"))] == []
