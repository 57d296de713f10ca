"""report.html, in a browser."""

import collections
import dataclasses
import io
import json
import re
import runpy
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import binary_erosion

import ana_jax
from ana_jax import data
from ana_jax.analysis import Analysis, compute_scores
from ana_jax.analysis import analysis as analysis_module
from ana_jax.analysis.sampling import select_example_images
from ana_jax.config import get_default_config, updated
from ana_jax.experiments.prepare import create_run
from ana_jax.methods import register_base
from ana_jax.report import embeddings
from ana_jax.report.grids import save_grids
from ana_jax.report.page import render_report
from ana_jax.storage import Workdir
from tests.random_models import (
    GAN,
    TINY,
    Autoencoder,
    CompileCounter,
    create_random_model,
    generate_blobs,
)

EXAMPLES = Path(__file__).parents[2] / "examples"
SCRIPT = "</script><img src=x onerror=alert(1)>&amp;"
MARKUP = '<b>&"x"'
LONG_NAME = "long" * 50
WAIT_TWO_FRAMES = (
    "() => new Promise(resolve => requestAnimationFrame(() => requestAnimationFrame(resolve)))"
)
# "penalty" and SCRIPT are a custom loss's metrics. A GAN logs its gradient penalty as "penalty".
METRICS = [
    {"step": step, "loss": 100 / step, "steps_per_second": 9.0, "penalty": 0.5, SCRIPT: 1.0}
    | ({"analogy": 1.0} if step > 50 else {})
    for step in range(10, 101, 10)
]
CUSTOM_SCORES = {
    "custom_metrics": {"code_correlation": {}, "irs": {}, "failing_metric": {}},
    "code_correlation": 0.25,
    "irs": {SCRIPT: -1500.0, LONG_NAME: 2.0},
    "errors": {"failing_metric": MARKUP},
}


@pytest.fixture(scope="module")
def dataset():
    """96 images in each split. The names of files, labels and factors need escaping."""
    images, positions = generate_blobs(192)
    train, held_out = (
        data.Split(images[indices], indices % 2, positions[indices], indices)
        for indices in np.arange(192).reshape(2, -1)
    )
    names = tuple(f"{index} 日本\udcff{SCRIPT}" for index in range(192))
    return data.Dataset(
        train, held_out, (MARKUP, SCRIPT), (MARKUP, "x"), {}, "", MARKUP, names=names
    )


@pytest.fixture(scope="module")
def analysis(dataset):
    return create_analysis(dataset, {"data.labels": True})


@pytest.fixture(scope="module")
def scores(analysis):
    stored = json.loads(json.dumps(score_model(analysis), allow_nan=False))
    assert "errors" not in stored
    return stored | CUSTOM_SCORES


@pytest.fixture(scope="module")
def html(analysis, scores):
    return render_report(analysis, scores, METRICS, SCRIPT)


@pytest.fixture
def skip_globes(monkeypatch):
    monkeypatch.setattr(embeddings, "_embed_vectors", lambda vectors: None)


def create_analysis(dataset, changes, **options):
    return Analysis(create_random_model(dataset, changes, **options), dataset)


def score_model(analysis):
    return compute_scores(analysis, analysis.model.config, {})


def extract_main_element(html):
    return re.sub(r"\s+", " ", html.partition("<main>")[2].partition("</main>")[0])


def read_canvases(canvases):
    """Returns (n, 16, 16, 3) pixels in [0, 1]."""
    script = """canvases => canvases.map(
        canvas => [...canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data]
    )"""
    return np.reshape(canvases.evaluate_all(script), (-1, 16, 16, 4))[..., :3] / 255


def assert_pixels_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=0.6 / 255)


def find_image_indices(images, candidates):
    """Returns the index of each of `images` in the uint8 `candidates`, which must contain it."""
    errors = np.abs(images[:, None] - candidates[None] / 255).max((2, 3, 4))
    assert_pixels_close(errors.min(1), 0)
    return errors.argmin(1)


def wait_for_plots(page, selector):
    """Scrolls to `selector`, and returns its locator once its plots are drawn."""
    page.locator(selector).scroll_into_view_if_needed()
    script = "selector => !document.querySelector(selector + ' .plot:not(.drawn)')"
    page.wait_for_function(script, arg=selector)
    return page.locator(selector)


def find_marker_position(plot, color):
    """Returns a position in the interior of a marker of `color`, relative to `plot`."""
    plot.evaluate(WAIT_TWO_FRAMES)
    pixels = np.asarray(Image.open(io.BytesIO(plot.screenshot())).convert("RGB"), int)
    pixels = pixels[: int(plot.locator(".legend").bounding_box()["y"] - plot.bounding_box()["y"])]
    is_interior = binary_erosion(np.abs(pixels - list(bytes.fromhex(color[1:]))).max(2) < 4)
    positions = np.argwhere(is_interior)
    y, x = positions[np.abs(positions - np.array([pixels.shape[:2]]) / 2).sum(1).argmin()]
    return {"x": int(x), "y": int(y)}


def hover_over_trace(globe, trace_index):
    """Hovers over a marker of one trace. Returns the trace's name and the caption's lines."""
    plot = globe.locator(".plot")
    script = "({data}, index) => [data[index].name, data[index].marker.color]"
    name, color = plot.evaluate(script, trace_index)
    position = find_marker_position(plot, color)
    plot.hover(position={"x": position["x"] + 1, "y": position["y"]})
    plot.hover(position=position)
    globe.locator(".preview canvas").first.wait_for()
    return name, globe.locator("figcaption").text_content().split("\n")


def test_sliders_and_images_match_model_outputs(open_page, html, analysis, dataset):
    page, model = open_page(html), analysis.model
    cards = page.locator(".code")
    assert cards.locator("h3").all_text_contents() == ["Code 2", "Code 3", "Code 0", "Code 1"]
    assert page.locator(".code:has(.badge) h3").all_text_contents() == ["Code 1"]

    real_images = select_example_images(dataset, 24)
    reconstructions = model.reconstruct(real_images)
    for start_index, card_index, code in (0, 0, 2), (3, 2, 0):
        (button := page.locator(".start-image").nth(start_index)).click()
        thumbnail = read_canvases(button.locator("canvas"))
        image = real_images[find_image_indices(thumbnail, 255 * reconstructions)[0]]
        card, expected = (
            cards.nth(card_index),
            model.traverse(image, code, np.linspace(-2, 2, 17))[0],
        )
        slider, canvas = card.locator("input"), card.locator("> canvas")
        assert_pixels_close(read_canvases(card.locator(".thumbnails canvas")), expected[::4])
        slider_value = int(slider.input_value()) / 4 - 2
        assert abs(slider_value - model.encode(image)[0, code].clip(-2, 2)) <= 1 / 8
        slider.click(position={"x": 1, "y": 10})
        assert_pixels_close(read_canvases(canvas), expected[:1])
        slider.press("End")
        slider.press("ArrowLeft")
        assert_pixels_close(read_canvases(canvas), expected[15:16])
        assert card.locator("output").text_content() == "1.75"

    page.click("#play")
    page.wait_for_function("[...document.querySelectorAll('input')].every(({value}) => value < 8)")

    assert_pixels_close(read_canvases(page.locator("[data-sheet=samples]")), model.sample(48))
    pairs = read_canvases(page.locator("[data-sheet=reconstructions]"))
    assert_pixels_close(pairs[::2], real_images)
    assert_pixels_close(pairs[1::2], reconstructions)
    analogies = read_canvases(page.locator(".analogy canvas")).reshape(3, 4, 16, 16, 3)
    a, b, c, result = analogies.swapaxes(0, 1)
    find_image_indices(np.r_[a, b, c], dataset.held_out.images)
    assert_pixels_close(result, model.analogy(a, b, c))


def test_globes_support_hover_rotation_and_recoloring(open_page, html, dataset):
    page = open_page(html)
    globe = wait_for_plots(page, "#data-globe")
    assert globe.locator("option").all_text_contents()[:4] == ["label", MARKUP, "x", "code 2"]
    assert globe.locator(".legendtext").all_text_contents() == [SCRIPT[:39] + "…", MARKUP]
    _, caption = hover_over_trace(globe, 1)
    preview = read_canvases(globe.locator(".preview canvas"))
    (source_index,) = 96 + find_image_indices(preview, dataset.held_out.images)
    assert caption == [f"{source_index} 日本?{SCRIPT}", f"label {SCRIPT}"]
    assert source_index % 2 == 1

    plot = globe.locator(".plot")
    get_camera = "plot => plot._fullLayout.scene._scene.getCamera().eye"
    initial_camera = plot.evaluate(get_camera)
    plot.hover(position={"x": 200, "y": 200})
    box = plot.bounding_box()
    page.mouse.down()
    page.mouse.move(box["x"] + 280, box["y"] + 200, steps=3)
    plot.evaluate(WAIT_TWO_FRAMES)
    page.mouse.up()
    rotated_camera = plot.evaluate(get_camera)
    assert rotated_camera != pytest.approx(initial_camera, abs=0.1)
    globe.locator("select").select_option("x")
    globe.locator(".legendtext").nth(3).wait_for()
    assert plot.evaluate(get_camera) == pytest.approx(rotated_camera, abs=0.1)
    scroll_offset = page.evaluate("scrollY")
    page.mouse.wheel(0, 50)
    page.wait_for_function("offset => scrollY > offset", arg=scroll_offset)

    globe = wait_for_plots(page, "#directions-globe")
    assert globe.locator(".legendtext").all_text_contents() == ["0", "2", "3"]
    name, caption = hover_over_trace(globe, 2)
    assert caption[0].startswith(f"code {name},")
    low, high = read_canvases(globe.locator(".preview canvas"))
    assert np.abs(high - low).max() > 0.01


def test_scores_and_charts_fit_narrow_viewport_and_escape_names(open_page, html, scores):
    page = open_page(html, width=360, has_touch=True)
    assert page.locator("h1").text_content() == SCRIPT
    assert f"from {MARKUP}" in page.locator(".badges").text_content()
    cells = [
        row.locator("span, strong").all_text_contents() for row in page.locator(".score").all()
    ]
    rows = {name: (value, chance) for name, value, chance in cells}
    assert len(rows) == 13
    assert all(chance.startswith("chance ") for _, chance in rows.values())
    assert rows["Accuracy of R"][1] == "chance 0.250"
    assert float(rows["MIG"][0]) == pytest.approx(scores["factors"]["mig"], rel=0.05)

    custom = page.locator("#custom-metrics")
    expected_names = ["code_correlation", f"irs/{SCRIPT}", f"irs/{LONG_NAME}"]
    assert custom.locator("dt").all_text_contents() == expected_names
    assert custom.locator("dd").all_text_contents() == ["0.250", "-1,500", "2.00"]
    assert custom.locator(".warning").text_content() == f"No failing_metric score: {MARKUP}"
    assert page.locator("#custom-metrics .bar, #scores .warning").count() == 0

    globe = wait_for_plots(page, "#directions-globe")
    plot = globe.locator(".plot")
    color = plot.evaluate("plot => plot.data[2].marker.color")
    plot.tap(position=find_marker_position(plot, color))
    globe.get_by_text("code 2, from").wait_for()

    heatmap, order = wait_for_plots(page, "#factor-importance"), [2, 3, 0, 1]
    assert sorted(heatmap.locator(".ytick text").all_text_contents()) == [MARKUP, "x"]
    assert heatmap.locator(".xtick text").all_text_contents() == list("2301")
    get_cells = "plot => [...plot._fullData[0].z].map(row => [...row])"
    expected = 100 * np.array(scores["factors"]["importance"])[order].T
    np.testing.assert_allclose(heatmap.locator(".plot").evaluate(get_cells), expected, atol=0.51)
    counts = np.array(scores["relation"]["confusion"])[order][:, order]
    actual = wait_for_plots(page, "#confusion-matrix").locator(".plot").evaluate(get_cells)
    np.testing.assert_allclose(actual, 100 * counts / 512, atol=0.51)
    curves = wait_for_plots(page, "#training")
    expected_titles = ["Total loss", "Analogical loss", SCRIPT, "penalty", "Steps per second"]
    assert curves.locator("h3").all_text_contents() == expected_titles
    assert curves.locator(".point").count() == 45
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_second_member_compiles_nothing_and_shares_analysis(html, dataset, tmp_path, monkeypatch):
    first, second = (
        create_analysis(dataset, {"data.labels": True, "seed": seed}, gains=gains, seed=seed)
        for seed, gains in enumerate([(1, 1, 1, 1), (1, 0, 0, 2)])
    )
    save_grids(first, tmp_path)
    call_counts = collections.Counter()

    def count_calls(name):
        function = getattr(analysis_module, name)
        monkeypatch.setattr(
            analysis_module, name, lambda *args: call_counts.update([name]) or function(*args)
        )

    shared_functions = "compute_code_effects", "measure_code_usage", "select_traversal_images"
    for name in shared_functions:
        count_calls(name)
    with CompileCounter() as compilations:
        assert "2 of 4 codes active" in render_report(
            second, score_model(second), METRICS, "second"
        )
        save_grids(second, tmp_path)
    assert compilations.count == 0
    assert call_counts == dict.fromkeys(shared_functions, 1)
    with Image.open(tmp_path / "traversals.gif") as animation:
        assert animation.n_frames == 24


def test_gan_report_without_scores_analogy_or_metrics(dataset):
    analysis = create_analysis(dataset, GAN | {"analogy.weight": 0})
    text = extract_main_element(render_report(analysis, {}, [], "gan"))
    assert re.findall(r'code inactive" data-code="(\d)', text) == ["1"]
    assert text.count('class="plot"') == 2
    assert "was not scored" in text
    assert "No step has been logged" in text
    assert "Custom metrics" not in text


def test_custom_base_and_architecture_get_report(dataset, tmp_path, skip_globes):
    runpy.run_path(str(EXAMPLES / "custom_architecture.py"))
    ana_jax.register_metric("code_count")(lambda analysis: analysis.model.code_size)
    register_base("autoencoder")(Autoencoder)
    changes = {"model.base": "autoencoder", "model.networks": "mlp", "mlp.hidden_size": 8}
    config = updated(get_default_config(), TINY | changes | {"analogy.weight": 0})
    unlabeled = ana_jax.Dataset.from_arrays(dataset.train.images)
    metadata, rng = create_run(config, unlabeled, Workdir("")).metadata, np.random.default_rng(0)
    shapes = metadata.build_method().get_state_shapes()
    params = jax.tree.map(lambda leaf: rng.normal(0, 0.3, leaf.shape).astype("f"), shapes.params)
    stats = jax.tree.map(lambda leaf: np.ones(leaf.shape, leaf.dtype), shapes.stats)
    analysis = Analysis(ana_jax.Model(metadata, 100, params, stats), unlabeled)

    save_grids(analysis, tmp_path)
    scores = compute_scores(analysis, config, {})
    text = extract_main_element(render_report(analysis, scores, METRICS, "custom"))
    assert text.count("data-code=") == 4
    assert "<dt>code_count</dt><dd>4.00</dd>" in text
    assert "Reconstruction error" in text
    assert "mlp.hidden_size" in text
    assert not re.search(r"KL|ELBO|Gradient penalty|<code>(vae|gan)\.", text)


def test_report_with_one_image_and_no_active_code(open_page, dataset):
    split = data.Split(dataset.train.images[:1], dataset.train.labels[:1])
    dataset = dataclasses.replace(dataset, train=split, held_out=split, factor_names=(), names=())
    analysis = create_analysis(dataset, {"data.labels": True}, gains=(0, 0, 0, 0))
    page = open_page(render_report(analysis, score_model(analysis), METRICS[:1], "inactive"))
    assert page.locator(".code.inactive").count() == 4
    assert wait_for_plots(page, "#globes").text_content().count("nothing to embed") == 2
    assert "No subspace score" in wait_for_plots(page, "#scores").locator(".warning").text_content()


def test_report_of_diverged_model_has_training_curves(dataset):
    analysis = create_analysis(dataset, {"data.labels": True}, gains=[np.nan] * 4)
    text = extract_main_element(render_report(analysis, score_model(analysis), METRICS, "nan"))
    assert "training has diverged" in text
    assert "Total loss" in text


def test_sliders_are_limited_to_codes_with_largest_effects(dataset, skip_globes):
    gains = [0.01] * 72 + [0.2] * 128
    analysis = create_analysis(dataset, GAN | {"model.code_size": 200}, gains=gains)
    text = extract_main_element(render_report(analysis, {}, METRICS[:1], "many"))
    assert sorted(map(int, re.findall(r'data-code="(\d+)', text))) == list(range(72, 200))
    assert "The other 72 codes" in text
    assert "Gradient penalty" in text
