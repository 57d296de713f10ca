import socket

import numpy as np
import pytest
from PIL import Image

from ana_jax.data import register_dataset
from ana_jax.registry import DATASETS


@pytest.fixture(autouse=True)
def _restrict_to_loopback(monkeypatch):
    """Fails a test that resolves any host other than 127.0.0.1, before anything is sent."""
    getaddrinfo = socket.getaddrinfo

    def resolve_loopback_only(host, *args, **kwargs):
        if host != "127.0.0.1":
            pytest.fail(f"a test tried to reach {host}")
        return getaddrinfo(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback_only)
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
def save_image():
    """Saves an array or a solid color as an image file, creating its parent directories."""

    def write_file(path, content, size=(12, 10), **options):
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, np.ndarray):
            image = Image.fromarray(content)
        else:
            image = Image.new("L" if isinstance(content, int) else "RGB", size, content)
        image.save(path, **options)
        return path

    return write_file


@pytest.fixture
def generate_noise():
    """Returns seeded random uint8 arrays of any shape."""
    rng = np.random.default_rng(0)
    return lambda *shape: rng.integers(0, 256, shape, np.uint8)


@pytest.fixture
def closed_port_url():
    """The URL of a loopback port that this process has bound but does not listen on."""
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound_socket.getsockname()[1]}"


@pytest.fixture
def register_cells():
    """Registers a loader as the dataset "cells" until the test ends."""
    yield lambda loader, defaults=None: register_dataset("cells", defaults)(loader)
    if "cells" in DATASETS:
        DATASETS.unregister("cells")
