"""A sweep's index.html, in a browser, and custom metrics in its other files."""

import csv
import io

from PIL import Image

from ana_jax.analysis.scores import flatten_custom_scores
from ana_jax.report import sweep_results
from ana_jax.report.sweep_index import render_index

SCRIPT = "</script><img src=x onerror=alert(1)>"
ROWS = [
    {"member": "a=2,seed=0", "status": "finished", "seed": 0, "a": 2, "b": "x", "mig": 0.3},
    {"member": "failed", "status": SCRIPT, "seed": 0, "a": 1, "b": "x"},
    {"member": 'odd: #?% "', "status": "finished", "seed": 1, "a": 10, "b": SCRIPT, "mig": 0.51234},
    {"member": "unscored", "status": "finished", "seed": 2, "a": 3, "b": "x"},
]
INVALID_MATH = "$\\nonsense$"
CUSTOM_SCORES = flatten_custom_scores(
    {
        "custom_metrics": {"code_correlation": {}, "irs": {}},
        "code_correlation": 0.25,
        "irs": {"long" * 50: -1.234e-5, SCRIPT: 2.0, INVALID_MATH: 3.0, 'a,"b"\nc': 4.0},
    }
)
CUSTOM_ROWS = [ROWS[0] | {"b": INVALID_MATH} | CUSTOM_SCORES, ROWS[3]]


def test_index_lists_sorts_and_links_members(open_page, tmp_path):
    files = ["results.png"]
    for row in ROWS[:1] + ROWS[2:]:
        (tmp_path / row["member"] / "figures").mkdir(parents=True)
        files += [f"{row['member']}/figures/{name}.png" for name in ("traversals", "samples")]
    for name in files:
        Image.new("RGB", (900, 90)).save(tmp_path / name)
    files.append(f"{ROWS[2]['member']}/report.html")
    (tmp_path / files[-1]).write_text("<h1>linked report</h1>")
    html = render_index([ROWS[0] | CUSTOM_SCORES, *ROWS[1:]], ["a", "b"], SCRIPT)
    page = open_page(html, width=360, allowed_files=files)

    def read_column(number):
        return page.locator(f"tbody td:nth-child({number})").all_text_contents()

    assert page.locator("h1").text_content() == SCRIPT
    assert "3 of 4 members finished" in page.locator(".badges").text_content()
    assert page.locator("th").all_text_contents() == ["a", "b", "seed", "mig", *CUSTOM_SCORES]
    assert read_column(3) == ["x", "x", SCRIPT, "x"]
    assert read_column(5) == ["0.300", SCRIPT, "0.512", "\N{EN DASH}"]
    assert read_column(6) == ["0.250", "\N{EN DASH}", "\N{EN DASH}"]
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    for header, expected in ("a", "10 3 2 1"), ("mig", "10 2 3 1"), ("mig", "2 10 3 1"):
        page.get_by_role("button", name=header, exact=True).click()
        assert read_column(2) == expected.split()

    page.get_by_role("button", name="Samples").click()
    images = page.locator(".gallery img:visible")
    for index in range(3):  # Images load lazily, and have no size until then.
        images.nth(index).scroll_into_view_if_needed()
    assert [image.get_attribute("alt")[:14] for image in images.all()] == [
        "Samples of a=2",
        "Samples of odd",
        "Samples of uns",
    ]
    images.nth(1).click()
    assert page.locator("h1").text_content() == "linked report"


def test_index_has_no_report_links_if_every_member_failed():
    html = render_index(ROWS[1:2], ["a", "b"], "sweep")
    assert "0 of 1 members finished" in html
    assert "report.html" not in html


def test_csv_header_quotes_custom_names_and_escapes_formulas():
    text = sweep_results.format_csv([CUSTOM_ROWS[0] | {"=cmd()\udcff": -1.0}, CUSTOM_ROWS[1]])
    scored, unscored = csv.DictReader(io.StringIO(text))
    assert {name: float(scored[name]) for name in CUSTOM_SCORES} == CUSTOM_SCORES
    assert scored["'=cmd()?"] == "-1.0"
    assert unscored["code_correlation"] == ""


def test_summary_columns_widen_for_long_names_and_values():
    assert sweep_results.format_summary(ROWS[:1], ["a", "b"]).splitlines() == [
        "a=2 b=x: 1 of 1 finished",
        "                                     median    lowest   highest",
        "  mig                                   0.3       0.3       0.3",
    ]
    _, *lines = sweep_results.format_summary(CUSTOM_ROWS[:1], ["a", "b"]).splitlines()
    assert len(set(map(len, lines))) == 1
    assert [line.strip().rsplit(maxsplit=3) for line in lines[2:]] == [
        [name.replace("\n", "\\n"), *[f"{value:g}"] * 3] for name, value in CUSTOM_SCORES.items()
    ]


def test_plot_draws_custom_names_literally_without_overlap():
    figure = sweep_results.plot_scores(CUSTOM_ROWS, ["a", "b"])
    figure.draw_without_rendering()  # Raises if INVALID_MATH is parsed as math.
    panels = [panel for panel in figure.axes if panel.get_visible()]
    titles = [panel.get_title() for panel in panels]
    assert len(titles) == 1 + len(CUSTOM_SCORES)
    assert {"code_correlation", f"irs/{INVALID_MATH}"} < set(titles)
    assert panels[4].get_yticklabels()[0].get_text() == f"a=2 b={INVALID_MATH}"
    boxes = [panel.title.get_window_extent() for panel in panels]
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)
