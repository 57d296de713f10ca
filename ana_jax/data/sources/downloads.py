"""Downloads public datasets as their authors' original files.

The URLs and SHA-256 checksums are those in the checksum tables of TensorFlow Datasets 4.9.10.
"""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ana_jax.data import cache
from ana_jax.data.sources.idx import is_idx_name
from ana_jax.errors import UserError
from ana_jax.progress import create_progress_bar

_LOGGER = logging.getLogger(__name__)

_TIMEOUT_SECONDS = (5, 30)  # connect, read
_CHUNK_BYTES = 1 << 18


def _list_idx_files(base_url: str, *checksums: str) -> dict[str, tuple[str, str]]:
    kinds = ("images-idx3", "labels-idx1")
    names = [f"{split}-{kind}-ubyte.gz" for split in ("train", "t10k") for kind in kinds]
    return {
        name: (f"{base_url}/{name}", sha256) for name, sha256 in zip(names, checksums, strict=True)
    }


# The URL and checksum of each file of each dataset. A dataset's first file holds its images.
CATALOG: dict[str, dict[str, tuple[str, str]]] = {
    "mnist": _list_idx_files(
        "https://storage.googleapis.com/cvdf-datasets/mnist",
        "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
        "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
        "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
        "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
    ),
    "fashion_mnist": _list_idx_files(
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com",
        "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
        "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
        "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
        "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
    ),
    "kmnist": _list_idx_files(
        "http://codh.rois.ac.jp/kmnist/dataset/kmnist",
        "51467d22d8cc72929e2a028a0428f2086b092bb31cfb79c69cc0a90ce135fde4",
        "e38f9ebcd0f3ebcdec7fc8eabdcdaef93bb0df8ea12bee65224341c8183d8e17",
        "edd7a857845ad6bb1d0ba43fe7e794d164fe2dce499a1694695a792adfac43c5",
        "20bb9a0ef54c7db3efc55a92eef5582c109615df22683c380526788f98e42a1c",
    ),
    "dsprites": {
        "dsprites_ndarray_co1sh3sc6or40x32y32_64x64.hdf5": (
            "https://github.com/deepmind/dsprites-dataset/blob/master/"
            "dsprites_ndarray_co1sh3sc6or40x32y32_64x64.hdf5?raw=true",
            "729fa22e884c9c500e1f17415d580746b4c5894fbbb780a1319bbcfa39a745bb",
        )
    },
    "shapes3d": {
        "3dshapes.h5": (
            "https://storage.googleapis.com/3d-shapes/3dshapes.h5",
            "0a0f6ed98baff276a50f3a081a7434d788da63cb135a98189b2a5b5769be1785",
        )
    },
    "flowers": {
        "102flowers.tgz": (
            "https://www.robots.ox.ac.uk/~vgg/data/flowers/102/102flowers.tgz",
            "2d01ecc807db462958cfe3d92f57a8c252b4abd240eb955770201e45f783b246",
        ),
        "imagelabels.mat": (
            "https://www.robots.ox.ac.uk/~vgg/data/flowers/102/imagelabels.mat",
            "4903e94206bac23bf772aadf06451916df56b58fc483a62db32a97b82656651d",
        ),
    },
    "cub": {
        "CUB_200_2011.tgz": (
            "https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz?download=1",
            "0c685df5597a8b24909f6a7c9db6d11e008733779a671760afef78feb49bf081",
        )
    },
}

MANUAL_DOWNLOADS = {
    "celeba": "img_align_celeba.zip from https://mmlab.ie.cuhk.edu.hk/projects/CelebA.html",
    "chairs": "https://www.di.ens.fr/willow/research/seeing3Dchairs/data/rendered_chairs.tar",
}


def download_dataset(name: str) -> Path:
    """Downloads the missing or corrupt files of `CATALOG[name]`, and returns the path to read."""
    import pooch
    import requests

    directory = cache.create_cache_directory("downloads", name)
    hint = f"try again, put the file in {directory}, or pass the path of a copy as the source"
    with cache.lock_directory(directory), _disable_logger(pooch.get_logger()):
        for file_name, (url, sha256) in CATALOG[name].items():
            try:
                pooch.retrieve(
                    url, f"sha256:{sha256}", file_name, directory, downloader=_download_file
                )
            except requests.RequestException as error:
                cause = "the connection failed"
                if isinstance(error, requests.HTTPError):
                    cause = str(error).partition(" for url")[0]
                raise UserError(f"cannot download {url} ({cause}); {hint}") from None
            except ValueError:
                raise UserError(f"{url} has the wrong checksum; {hint}") from None
    first_name = next(iter(CATALOG[name]))
    return directory if is_idx_name(first_name) else directory / first_name


@contextlib.contextmanager
def _disable_logger(logger: logging.Logger) -> Iterator[None]:
    """Silences Pooch's logger, which has its own handler and is outside the logging hierarchy."""
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled


def _download_file(
    url: str, output_file: Any, pooch: Any, *, check_only: bool | None = None
) -> None:
    """Streams `url` to the path `output_file`. Pooch dictates the signature."""
    import requests

    _LOGGER.info("Downloading %s", url)
    with requests.get(url, stream=True, timeout=_TIMEOUT_SECONDS) as response:
        response.raise_for_status()
        total_bytes = int(response.headers.get("content-length", 0)) or None
        with (
            open(output_file, "wb") as file,
            create_progress_bar(total=total_bytes, unit="B", unit_scale=True) as progress_bar,
        ):
            for chunk in response.iter_content(_CHUNK_BYTES):
                progress_bar.update(file.write(chunk))
