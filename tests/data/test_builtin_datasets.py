"""The built-in datasets and TFDS. Downloads come from a loopback server."""

import functools
import hashlib
import http.server
import importlib.util
import logging
import shutil
import threading

import h5py
import numpy as np
import pooch
import pytest
import scipy.io
import tensorflow_datasets as tfds
from PIL import Image

from ana_jax.data import load_dataset, resolve_source
from ana_jax.data.sources import downloads, synthetic
from ana_jax.data.synthetic import WORLDS
from ana_jax.errors import UserError


@pytest.fixture(autouse=True)
def _isolate_directories(tmp_path, monkeypatch):
    monkeypatch.setenv("ANA_JAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def http_server(tmp_path):
    """Yields the served directory, its URL, and the list of requested paths."""
    request_paths = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *args):
            request_paths.append(self.path)

    (directory := tmp_path / "site").mkdir()
    handler = functools.partial(Handler, directory=directory)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield directory, f"http://127.0.0.1:{server.server_port}", request_paths
        server.shutdown()


@pytest.fixture
def redirect_downloads(monkeypatch):
    def set_base_url(name, base_url, directory=None):
        """Sets a dataset's URLs, and takes its checksums from `directory` if that is given."""
        files = {}
        for file, (_, sha256) in downloads.CATALOG[name].items():
            if directory:
                sha256 = hashlib.sha256((directory / file).read_bytes()).hexdigest()
            files[file] = (f"{base_url}/{file}", sha256)
        monkeypatch.setitem(downloads.CATALOG, name, files)

    return set_base_url


def test_catalog_matches_tfds_checksum_tables():
    root = tfds.core.tfds_path()
    tables = [*root.glob("url_checksums/*.txt"), *root.glob("datasets/*/checksums.tsv")]
    rows = {tuple(line.split("\t")[:3:2]) for t in tables for line in t.read_text().splitlines()}
    assert {entry for files in downloads.CATALOG.values() for entry in files.values()} <= rows


def test_mnist_is_downloaded_once(http_server, redirect_downloads, shared_data):
    directory, base_url, request_paths = http_server
    shutil.copytree(shared_data / "mnist", directory, dirs_exist_ok=True)
    directory.chmod(0o755)
    redirect_downloads("mnist", base_url)
    assert load_dataset("mnist").fingerprint == load_dataset(shared_data / "mnist").fingerprint
    assert len(load_dataset("MNIST", labels=True, decoding={"channels": 3}).label_names) == 10
    assert len(request_paths) == 4


def test_flowers_download_includes_labels_and_repairs_corruption(
    http_server, redirect_downloads, tmp_path, save_image
):
    directory, base_url, request_paths = http_server
    for i in (1, 2):
        save_image(tmp_path / f"jpg/image_{i:05}.jpg", i)
    shutil.move(shutil.make_archive("a", "gztar", tmp_path, "jpg"), directory / "102flowers.tgz")
    scipy.io.savemat(directory / "imagelabels.mat", {"labels": [[5, 3]]})
    redirect_downloads("flowers", base_url, directory)
    assert load_dataset("flowers", labels=True).label_names == ("3", "5")

    (tmp_path / "cache/downloads/flowers/102flowers.tgz").write_bytes(b"corrupt")
    assert len(load_dataset("flowers", image_size=8).images) == 2
    assert len(request_paths) == 3


@pytest.mark.parametrize("level", [logging.INFO, logging.WARNING])
def test_download_output_follows_log_level(
    http_server, redirect_downloads, generate_noise, level, caplog, capsys, monkeypatch
):
    directory, base_url, _ = http_server
    with h5py.File(directory / "3dshapes.h5", "w") as file:
        file["images"] = generate_noise(2, 5, 5)
    redirect_downloads("shapes3d", base_url, directory)
    monkeypatch.setattr(pooch.get_logger(), "handlers", [caplog.handler])
    with caplog.at_level(level, "ana_jax"):
        caplog.handler.setLevel(logging.NOTSET)
        load_dataset("shapes3d")
    output, is_verbose = capsys.readouterr(), level == logging.INFO
    assert caplog.messages == ([f"Downloading {base_url}/3dshapes.h5"] if is_verbose else [])
    assert (output.out, bool(output.err)) == ("", is_verbose)


def test_failed_download_names_cause_and_leaves_no_file(
    http_server, redirect_downloads, closed_port_url, tmp_path
):
    directory, base_url, _ = http_server
    redirect_downloads("shapes3d", closed_port_url)
    with pytest.raises(UserError, match=r"cannot download .*connection failed.*put the file in"):
        load_dataset("shapes3d")
    redirect_downloads("shapes3d", base_url)
    with pytest.raises(UserError, match="404"):
        load_dataset("shapes3d")
    (directory / "3dshapes.h5").write_text("<html>Sign in to this network</html>")
    with pytest.raises(UserError, match="wrong checksum"):
        load_dataset("shapes3d")
    assert {path.name for path in (tmp_path / "cache/downloads/shapes3d").iterdir()} <= {"lock"}


@pytest.mark.parametrize(("name", "file"), [("celeba", "img_align"), ("chairs", "rendered_chairs")])
def test_manual_download_error_names_file(name, file):
    with pytest.raises(UserError, match=f"download .*{file}.* and pass"):
        load_dataset(name)


def test_image_directory_takes_precedence_over_name(tmp_path, save_image):
    (tmp_path / "flowers").mkdir()
    assert resolve_source("flowers") == "flowers"
    save_image(tmp_path / "flowers/rose.png", 1)
    assert resolve_source("flowers") == str(tmp_path / "flowers")


@pytest.mark.parametrize("name", synthetic.NAMES)
def test_synthetic_dataset_has_distinct_points_and_matching_images(name):
    assert set(synthetic.NAMES) == set(WORLDS)
    dataset = load_dataset(name, image_size=8)
    assert (len(dataset.train), len(dataset.held_out)) == (60000, 5000)
    assert len(np.unique([*dataset.train.factors, *dataset.held_out.factors], axis=0)) == 65000
    assert dataset.factor_names == WORLDS[name].factor_names
    expected = WORLDS[name].render(dataset.held_out.factors[-20:], 8)
    assert np.abs(dataset.held_out.images[-20:] - expected.astype(int)).max() <= 1


class FlatSquares(tfds.core.GeneratorBasedBuilder):
    """Each image's gray level is ten times its label plus its `label_size`."""

    VERSION = tfds.core.Version("1.0.0")
    side = 6

    def _info(self):
        features = {
            "image": tfds.features.Image(shape=(self.side, self.side, 1)),
            "label": tfds.features.ClassLabel(names=["zero", "one", "two"]),
            "label_size": tfds.features.ClassLabel(num_classes=9),
        }
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, _):
        return {"train": self._generate_examples(9), "test": self._generate_examples(2)}

    def _generate_examples(self, count):
        for i in range(count):
            image = Image.new("L", (self.side or 7 + i, self.side or 9), 10 * (i % 3) + i)
            yield i, {"image": image, "label": i % 3, "label_size": i}


class MixedSquares(FlatSquares):
    side = None


@pytest.mark.parametrize(("name", "side"), [("flat_squares", 6), ("mixed_squares", 64)])
def test_tfds_dataset_loads_labels_and_factors(name, side, caplog, capsys):
    with caplog.at_level(logging.WARNING, "ana_jax"):
        dataset = load_dataset(f"tfds:{name}", labels=True)
    assert capsys.readouterr() == ("", "")
    assert (dataset.train.images.shape, len(dataset.held_out)) == ((9, side, side, 1), 2)
    assert (dataset.label_names, dataset.factor_names) == (("zero", "one", "two"), ("size",))
    for split in (dataset.train, dataset.held_out):
        assert (split.images[:][:, 0, 0, 0] == 10 * split.labels + split.factors[:, 0]).all()
    from_files = load_dataset(f"tfds:{name}:1.0.0", labels=True)  # Bypasses the builder class.
    assert from_files.fingerprint == dataset.fingerprint


def test_tfds_errors_are_short(monkeypatch, closed_port_url):
    with pytest.raises(UserError, match=r"Did you mean.*flat_squares") as error_info:
        load_dataset("tfds:flat_square")
    assert len(str(error_info.value)) < 400
    monkeypatch.setattr(FlatSquares, "url_infos", {closed_port_url: None})
    with pytest.raises(UserError, match="cannot reach"):
        load_dataset("tfds:flat_squares")


@pytest.mark.skipif(bool(importlib.util.find_spec("tensorflow")), reason="TensorFlow is installed")
def test_stock_tfds_dataset_requires_tensorflow_before_download():
    with pytest.raises(UserError, match=r"needs TensorFlow.*ana_jax\[tfds\]"):
        load_dataset("tfds:mnist")
