"""How large the reports that run a model are, how fast they open, and how fast they answer.

    python benchmarks/live_pages.py [FOLDER]

Pages that are already in the folder are used as they are. It needs Chromium on the PATH.
"""

import random
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

import pellucid

chance = random.Random(0)
INPUTS = {
    "max-1digit": lambda: " ".join(str(chance.randrange(10)) for _ in range(5)),
    "max-2digit": lambda: " ".join(str(chance.randrange(100)) for _ in range(5)),
    "max-2digit-one-layer": lambda: " ".join(str(chance.randrange(100)) for _ in range(5)),
    "modmul": lambda: " ".join(str(chance.getrandbits(64) | 2) for _ in "abp"),
    "jigsaw": None,
    "jigsaw-plain": None,
}
GAMES = ["othello-transformer", "othello-jamba", "othello-mamba", "othello-mamba-next"]
PICTURE = Path(pellucid.__file__).parent / "studies/jigsaw/photographs/cat.jpg"

# A task that is queued from an animation frame runs once that frame has been painted.
PAINTED = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"
OPENED = f"async () => {{ await {PAINTED}; return performance.now() }}"
WATCH = f"""() => addEventListener("keydown", ({{ timeStamp }}) => {{
  window.took = {PAINTED}.then(() => performance.now() - timeStamp);
}}, true)"""
WATCH_PICTURE = f"""() => addEventListener("change", ({{ timeStamp }}) => {{
  const scenes = document.querySelector(".scenes");
  const watch = (done) => new MutationObserver(done).observe(scenes, {{ childList: true }});
  window.took = new Promise(watch).then(() => {PAINTED})
    .then(() => performance.now() - timeStamp);
}}, true)"""


def measure(browser, path, draw):
    """Milliseconds: for each of three openings, and from each Enter until its answer is painted."""
    openings, answers = [], []
    for _ in range(3):
        page = browser.new_page()
        page.goto(path.resolve().as_uri())
        openings.append(page.evaluate(OPENED))
        page.evaluate(WATCH if draw else WATCH_PICTURE)
        for _ in range(10 if draw else 1):
            if draw:
                page.get_by_label("Input", exact=True).fill(draw())
                page.evaluate(OPENED)
                page.keyboard.press("Enter")
            else:
                page.locator(".drop input").set_input_files(PICTURE)
            answers.append(page.evaluate("took"))
        page.close()
    return openings, answers


def play(browser, path):
    """As `measure`, for each move of a random game, and for a flip after each."""
    openings, answers = [], []
    for _ in range(3):
        page = browser.new_page()
        page.goto(path.resolve().as_uri())
        openings.append(page.evaluate(OPENED))
        if len(openings) < 3:
            page.close()
    page.evaluate(WATCH)
    page.get_by_role("button", name="New game").click()
    board = page.locator(".board").first
    legal, discs = board.locator(".cell:has(.dot-mark)"), board.locator('[data-piece="1"]')
    while legal.count():
        for squares in (legal, discs):
            squares.nth(chance.randrange(squares.count())).focus()
            page.evaluate(OPENED)
            page.keyboard.press("Enter")
            answers.append(page.evaluate("took"))
    page.close()
    return openings, answers


def main(folder):
    paths = {name: folder / f"{name}.html" for name in [*INPUTS, *GAMES]}
    for name, path in paths.items():
        if not path.exists():
            pellucid.explain(f"zoo:{name}", path)
    print("| Model | Page | Opens in | Answers in, median | Slowest |")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for name, path in paths.items():
            if name in GAMES:
                openings, answers = play(browser, path)
            else:
                openings, answers = measure(browser, path, INPUTS[name])
            print(
                f"| `zoo:{name}` | {path.stat().st_size / 1e6:.2f} MB "
                f"| {statistics.median(openings) / 1000:.2f} s "
                f"| {statistics.median(answers):.0f} ms | {max(answers):.0f} ms |"
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch))
