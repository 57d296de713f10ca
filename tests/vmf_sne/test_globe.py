"""The globe, in a browser, and the flat map."""

import io
import shutil

import numpy as np
import pytest
from PIL import Image
from sklearn.preprocessing import normalize

from ana_jax.report.globe import plot_globe, render_globe_page
from ana_jax.report.label_colors import group_by_label
from ana_jax.report.sphere_map import plot_sphere_map, rotate_away_from_seam

MARKUP, SCRIPT = '<b>&"x"', "</script><img src=x onerror=alert(1)> &amp; %{x} $\\y$"
FRONT_POINT = normalize([(1, 1, 1)])  # The camera starts above this point.
WAIT_TWO_FRAMES = (
    "new Promise(resolve => requestAnimationFrame(() => requestAnimationFrame(resolve)))"
)


@pytest.fixture
def page():
    if not (executable := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=executable, args=["--enable-unsafe-swiftshader"], timeout=180_000
        )
        page = browser.new_page(viewport={"width": 800, "height": 500}, offline=True)
        page.set_default_timeout(180_000)  # Software WebGL is slow on a loaded machine.
        yield page
        browser.close()


def find_marker_position(page, color):
    """Returns the centroid of the globe's pixels of `color`, or None if there are none."""
    page.evaluate(WAIT_TWO_FRAMES)
    legend_box = page.locator(".legend").bounding_box()
    pixels = np.asarray(Image.open(io.BytesIO(page.screenshot())).convert("RGB"), int)
    rgb = list(bytes.fromhex(color[1:]))
    positions = np.argwhere(np.abs(pixels[:, : int(legend_box["x"])] - rgb).max(axis=2) < 4)
    return positions.mean(axis=0)[::-1] if len(positions) else None


def read_tooltip(page, position):
    page.mouse.move(*(position + 1))
    page.mouse.move(*position)
    page.wait_for_selector(".hovertext")
    return page.locator(".hovertext tspan.line").all_text_contents()


def drag_marker(page, position, x_offset, color):
    """Drags from below a marker, asserts that it moves by `x_offset`, and returns its position."""
    x, y = position + np.array([0, 40])
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + x_offset, y, steps=2)
    page.mouse.up()
    new_position = find_marker_position(page, color)
    assert new_position[0] - position[0] == pytest.approx(x_offset, rel=0.3)
    return new_position


def test_globe_supports_drag_zoom_and_hover_offline(page, tmp_path):
    labels, path, errors = [MARKUP, SCRIPT], tmp_path / "globe.html", []
    figure = plot_globe(np.r_[FRONT_POINT, -FRONT_POINT], labels, ["naïve 日本", SCRIPT])
    path.write_text(render_globe_page(figure, SCRIPT), encoding="utf-8")
    for event in "pageerror", "dialog", "requestfailed":
        page.on(event, lambda error: errors.append(error))
    page.goto(path.as_uri())
    colors = {group.name: group.color for group in group_by_label(labels, 2)}

    page.wait_for_selector(".legendtext")
    assert page.locator(".legendtext").all_text_contents() == [SCRIPT[:39] + "…", MARKUP]
    assert page.locator("h1").text_content() == SCRIPT
    center = find_marker_position(page, colors[MARKUP])
    assert find_marker_position(page, colors[SCRIPT]) is None  # The sphere occludes it.
    assert read_tooltip(page, center) == [MARKUP, "naïve 日本", "row 0"]

    rotated = drag_marker(page, center, -10, colors[MARKUP])
    for _ in range(15):  # A 4x zoom, at which a nearby camera would be inside the globe.
        page.mouse.wheel(0, -100)
    zoomed = find_marker_position(page, colors[MARKUP])
    assert zoomed[0] - center[0] < 3 * (rotated[0] - center[0])
    assert read_tooltip(page, drag_marker(page, zoomed, 100, colors[MARKUP]))[0] == MARKUP
    assert errors == []


def test_every_point_is_plotted_once_with_its_row_index():
    points = normalize(np.random.default_rng(0).normal(size=(600, 3))).astype(np.float32)
    categorical = [f"c{index % 300}" for index in range(600)]
    continuous = np.r_[np.nan, np.linspace(0, 1, 599)]
    for labels, expected_trace_count in (None, 1), (categorical, 200), (continuous, 2):
        traces = plot_globe(points, labels).data[1:]
        indices = np.concatenate([trace.customdata for trace in traces])
        actual = np.concatenate([np.c_[trace.x, trace.y, trace.z] for trace in traces])
        assert len(traces) == expected_trace_count
        assert sorted(indices) == list(range(600))
        np.testing.assert_array_equal(actual, points[indices])


def test_groups_are_in_numerical_order_with_distinct_colors():
    groups = group_by_label(np.arange(150)[::-1], 150)
    assert [group.name for group in groups] == [str(index) for index in range(150)]
    assert len({group.color for group in groups}) == 150


def test_flat_map_preserves_area_and_draws_labels_literally():
    points = normalize(np.random.default_rng(0).normal(size=(20_000, 3)))
    figure = plot_sphere_map(points, np.resize(["_under", "$\\nonsense$"], 20_000))
    figure.draw_without_rendering()
    (axes,) = figure.axes
    assert [text.get_text() for text in axes.get_legend().get_texts()] == ["$\\nonsense$", "_under"]
    projected = (axes.transData - axes.transAxes).transform(axes.collections[0].get_offsets())
    enclosed_area = np.sum((2 * projected - 1) ** 2, axis=1)  # As a fraction of the ellipse.
    np.testing.assert_allclose(np.histogram(enclosed_area, 5, (0, 1))[0], 4000, rtol=0.05)


def test_rotation_moves_cluster_off_seam():
    points = normalize(np.random.default_rng(0).normal((-1, 0, 0), 0.1, (200, 3)))
    rotated = rotate_away_from_seam(points)
    np.testing.assert_allclose(rotated @ rotated.T, points @ points.T, atol=1e-9)
    assert np.ptp(np.arctan2(rotated[:, 1], rotated[:, 0])) < np.pi
