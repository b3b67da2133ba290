import numpy as np
import pytest

import pellucid
from pellucid.report import (
    Banner,
    Bars,
    Curve,
    Figures,
    Heatmap,
    Prose,
    Report,
    Row,
    Section,
    Stepper,
    Table,
)

HOSTILE = '</script><img a="b">$\\frac$'
CHARTS = [
    Curve([1, 2], {HOSTILE: [1, 2], "b": [2, 1]}, title=HOSTILE, log_y=True),
    Bars([HOSTILE], {"a": [1]}, x_label=HOSTILE),
    Heatmap([[1, np.nan], [-2, 0]], [HOSTILE, "b"], ["c", "d"], caption=HOSTILE),
]


@pytest.mark.browser
def test_users_text_stays_text(tmp_path, open_page):
    words = [Prose(f"`{HOSTILE}`"), Banner(HOSTILE, [HOSTILE]), Figures({HOSTILE: HOSTILE})]
    blocks = [*words, Table([HOSTILE], [[HOSTILE]]), Stepper({HOSTILE: Section(HOSTILE, CHARTS)})]
    page = open_page(Report(HOSTILE, HOSTILE, blocks).save(tmp_path / "r.html"))
    assert page.title() == page.inner_text("td") == page.inner_text("code") == HOSTILE
    assert page.locator("img").count() == 0


@pytest.mark.browser
@pytest.mark.parametrize("frames", [3, 20])
def test_a_stepper_shows_one_frame(tmp_path, open_page, frames):
    stepper = Stepper({f"step {i}": Prose(f"frame {i}") for i in range(frames)})
    page = open_page(Report("Steps", blocks=[stepper]).save(tmp_path / "r.html"))
    if frames == 3:
        page.get_by_role("button", name="step 2").click()
    else:
        page.get_by_role("slider").fill("2")
    assert page.locator(".frame:visible").all_inner_texts() == ["frame 2"]


@pytest.mark.browser
def test_a_block_draws_itself_in_a_notebook(tmp_path, open_page):
    (tmp_path / "cell.html").write_text(CHARTS[2]._repr_html_(), encoding="utf-8")
    cells = open_page(tmp_path / "cell.html").frame_locator("iframe").locator("i[data-tip]")
    assert cells.nth(1).get_attribute("data-tip").endswith(": -2")


@pytest.mark.parametrize(
    "chart",
    [*CHARTS, Row(CHARTS[1:]), Stepper({"a": CHARTS[1]})],
    ids=lambda chart: type(chart).__name__,
)
def test_a_chart_saves_for_a_paper(tmp_path, chart):
    assert chart.save(tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")
    assert "var(--" not in chart.save(tmp_path / "a.svg").read_text(encoding="utf-8")
    with pytest.raises(pellucid.InputError):
        chart.save(tmp_path / "a.docx")


def test_words_alone_make_no_figure(tmp_path):
    with pytest.raises(pellucid.InputError, match="this block has 0"):
        Row([Prose("words")]).save(tmp_path / "a.svg")


@pytest.mark.browser
def test_the_audit_fails_a_page_that_it_should(tmp_path, audit):
    page = Report("Faults", blocks=[Prose("words"), CHARTS[1]]).html()
    faults = {
        "color-contrast": ".prose { color: #ddd }",
        r"\d\.\d px": ".chart { min-width: 0 !important; width: 200px }",
    }
    for found, style in faults.items():
        (tmp_path / "r.html").write_text(f"{page}<style>{style}</style>", encoding="utf-8")
        with pytest.raises(AssertionError, match=found):
            audit(tmp_path / "r.html")
