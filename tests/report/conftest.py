"""A headless Chromium per module. An unexpected request or a console error fails the test."""

import shutil
from urllib.parse import unquote

import pytest

from ana_jax.report import embeddings


@pytest.fixture(scope="module", autouse=True)
def _reduce_point_count():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(embeddings, "POINT_COUNT", 96)
        yield


@pytest.fixture(scope="module")
def browser():
    if not (executable := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        flags = ["--enable-unsafe-swiftshader"]
        with playwright.chromium.launch(executable_path=executable, args=flags) as instance:
            yield instance


@pytest.fixture
def open_page(browser, tmp_path):
    """Opens HTML as a file in `tmp_path`. The page may request only `allowed_files` there."""
    errors, pages = [], []

    def open_html(html, width=1200, allowed_files=(), **options):
        (tmp_path / "page.html").write_text(html, encoding="utf-8")
        allowed_urls = {
            unquote((tmp_path / name).as_uri()) for name in ("page.html", *allowed_files)
        }

        def check_request(request):
            if not request.url.startswith("data:") and unquote(request.url) not in allowed_urls:
                errors.append(request.url)

        page = browser.new_page(viewport={"width": width, "height": 800}, offline=True, **options)
        page.set_default_timeout(60_000)
        page.on("request", check_request)
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        for event in "pageerror", "dialog", "requestfailed":
            page.on(event, lambda error: errors.append(error))
        page.goto((tmp_path / "page.html").as_uri())
        pages.append(page)
        return page

    yield open_html
    for page in pages:
        page.close()
    assert errors == []
