"""What import-linter's layers do not say."""

import inspect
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


def test_every_public_function_documents_every_argument():
    public = [getattr(home, name) for home in (pellucid, pellucid.interp) for name in home.__all__]
    functions = [function for function in public if inspect.isfunction(function)]
    assert len(functions) > 30
    missing = [
        (function.__name__, name)
        for function in functions
        for name in inspect.signature(function).parameters
        if not re.search(rf"^ +(\w+, )*{name}(, \w+)*:", inspect.getdoc(function) or "", re.M)
    ]
    assert missing == []
