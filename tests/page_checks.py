"""What every page must pass, given as Playwright's page."""

from pathlib import Path

LEAST_PIXELS = 11

# A drawing's text is as large as its font, times the scale at which the drawing is shown.
_SMALL_TEXT = """least => {
  const found = [];
  const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) {
    const [words, element] = [texts.currentNode.data.trim(), texts.currentNode.parentElement];
    if (!words || !element.checkVisibility()) continue;
    const shown = element.getScreenCTM?.();
    const scale = shown ? Math.hypot(shown.a, shown.b) : 1;
    const size = parseFloat(getComputedStyle(element).fontSize) * scale;
    if (size > 0 && size < least - 0.005) found.push(`${words}: ${size.toFixed(1)} px`);
  }
  return found;
}"""

# The coloured cells of heatmaps hold no text, and looking at each would take axe-core minutes.
_SERIOUS_FAULTS = """async () => {
  document.querySelectorAll(".heatmap .cells").forEach((cells) => cells.replaceChildren());
  const { violations } = await axe.run({ resultTypes: ["violations"] });
  return violations
    .filter(({ impact }) => ["serious", "critical"].includes(impact))
    .flatMap(({ id, nodes }) => nodes.map(({ html }) => `${id}: ${html.slice(0, 160)}`));
}"""


def small_text(page):
    return page.evaluate(_SMALL_TEXT, LEAST_PIXELS)


def serious_faults(page, axe):
    page.evaluate(Path(axe).read_text(encoding="utf-8") + ";0")
    return page.evaluate(_SERIOUS_FAULTS)
