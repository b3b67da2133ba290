import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import page_checks
import pytest
from hypothesis import settings

from pellucid.cli import main

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_sessionfinish(session):
    """Where a browser is required, a run in which its tests did not all run has failed."""
    if os.environ.get("PELLUCID_REQUIRE_BROWSER") and not hasattr(session.config, "workerinput"):
        reporter = session.config.pluginmanager.get_plugin("terminalreporter")
        passed, skipped = (
            sum("browser" in report.keywords for report in reporter.stats.get(outcome, []))
            for outcome in ("passed", "skipped")
        )
        if skipped or not passed:
            reporter.write_line(f"Browser tests are required: {passed} passed, {skipped} skipped.")
            session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    """No test writes to the checkout or to the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PELLUCID_CACHE", str(tmp_path_factory.mktemp("cache")))
        if "PELLUCID_TEST_DATA" in os.environ:
            patch.setenv(
                "PELLUCID_TEST_DATA", str(Path(os.environ["PELLUCID_TEST_DATA"]).resolve())
            )
        patch.chdir(tmp_path_factory.mktemp("cwd"))
        yield


@pytest.fixture(scope="session")
def test_data():
    """The folder of real files that other people made."""
    if "PELLUCID_TEST_DATA" not in os.environ:
        pytest.skip("PELLUCID_TEST_DATA is not set")
    return Path(os.environ["PELLUCID_TEST_DATA"])


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    def refused(self, *words):
        """Whether this was bad input, told in one line that has all of these words."""
        assert (self.status, self.out, self.err.count("\n")) == (2, "", 1), self
        assert all(word in self.err for word in words), self.err
        return True


@pytest.fixture
def cli(capsys):
    """Runs the command in this process: `cli("eval", run, "--json").json`."""

    def run(*words):
        capsys.readouterr()
        status = main([str(word) for word in words])
        return Ran(status, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def chromium():
    from playwright.sync_api import sync_playwright

    names = (os.environ.get("PELLUCID_CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None:
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-quic"])


@pytest.fixture
def open_page(chromium):
    """Opens an HTML file, and fails the test on any network request or console error."""
    problems, pages = [], []

    def block(route):
        problems.append(f"request to {route.request.url}")
        route.abort()

    def open_(path, scheme="light", width=1200):
        page = chromium.new_page(color_scheme=scheme, viewport={"width": width, "height": 900})
        pages.append(page)
        page.route(lambda url: not url.startswith("file:"), block)
        page.on("console", lambda m: problems.append(m.text) if m.type == "error" else None)
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.goto(Path(path).resolve().as_uri())
        return page

    yield open_
    for page in pages:
        page.close()
    assert not problems


@pytest.fixture
def audit(open_page):
    """Fails on anything serious that axe-core finds in a page, or on text too small for a phone."""
    if "PELLUCID_AXE" not in os.environ:
        pytest.skip("PELLUCID_AXE does not name axe-core's axe.min.js")

    def audit_(path):
        for scheme, width in (("light", 1200), ("dark", 390)):
            page = open_page(path, scheme, width)
            assert page_checks.serious_faults(page, os.environ["PELLUCID_AXE"]) == []
            assert page_checks.small_text(page) == []
            assert page.evaluate("document.documentElement.scrollWidth") <= width

    return audit_
