"""Directories and archives of image files."""

import io
import os
import shutil
import tarfile
import unicodedata
import zipfile

import numpy as np
import pytest
import scipy.io
from PIL import Image

from ana_jax.data import load_dataset, read_images, read_named_images
from ana_jax.errors import UserError

NAMES = ("cat/1.PNG", "cat/deep/1.png", "cat 2/1.png", "chién/a b.Tiff", "chién/no_suffix")


def read_gray_levels(source, **options):
    return read_images(source, 8, **options)[:, 0, 0, 0].tolist()


def create_archive(directory, archive_format):
    return shutil.make_archive(
        directory.parent / "packed", archive_format, directory.parent, directory.name
    )


@pytest.fixture
def image_directory(tmp_path, save_image):
    root = tmp_path / "my photos"
    for i, name in enumerate(NAMES):
        path = root / unicodedata.normalize("NFD", name)
        save_image(
            path, 10 * i if i else (0, 50, 100), (10 + i, 20), format="TIFF" if i == 3 else "PNG"
        )
    for ignored_name in (
        ".DS_Store",
        "cat/._1.PNG",
        "cat/Thumbs.db",
        "notes.txt",
        "cat/1.NEF",
        "LICENSE",
    ):
        (root / ignored_name).write_bytes(b"\0\5\26\7 not an image")
    save_image(root / "__MACOSX/cat/1.png", 255)
    save_image(root / ".thumbnails/1.png", 255)
    return root


@pytest.mark.parametrize("archive_format", [None, "zip", "tar", "gztar", "xztar"])
def test_directory_and_archives_match(image_directory, archive_format):
    source = create_archive(image_directory, archive_format) if archive_format else image_directory
    names, images = read_named_images(source, 8)
    assert names == tuple(f"my photos/{name}" if archive_format else name for name in NAMES)
    assert images[:][:, 0, 0].tolist() == [[0, 50, 100], *([i] * 3 for i in (10, 20, 30, 40))]
    dataset = load_dataset(source, labels=True)
    assert dataset.label_names == ("cat", "cat 2", "chién")
    assert dataset.train.labels.tolist() == [
        [0, 0, 1, 2, 2][row] for row in dataset.train.source_indices
    ]
    assert dataset.fingerprint == load_dataset(image_directory, labels=True).fingerprint


def test_all_gray_files_give_one_channel(tmp_path, save_image):
    Image.open(save_image(tmp_path / "a.png", 7)).convert("P").save(tmp_path / "b.gif")
    assert read_images(tmp_path).shape == (2, 64, 64, 1)


def test_zip_names_decode_as_utf8_without_flag(tmp_path, save_image):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(save_image(tmp_path / "x.png", 1), "cafXX.png")
    data = (tmp_path / "a.zip").read_bytes()
    (tmp_path / "a.zip").write_bytes(data.replace(b"cafXX", "café".encode()))
    assert read_named_images(tmp_path / "a.zip")[0] == ("café.png",)


def test_archive_is_never_extracted(tmp_path, save_image):
    outside = save_image(tmp_path / "outside.png", 9)
    (tmp_path / "in").mkdir()
    with tarfile.open(path := tmp_path / "in/a.tar", "w") as tar:
        tar.add(outside, "../escaped.png")
        link = tarfile.TarInfo("link.png")
        link.type, link.linkname = tarfile.SYMTYPE, str(outside)
        tar.addfile(link)
    with pytest.raises(UserError, match=r"link\.png: a link to a file outside"):
        read_images(path)
    assert read_gray_levels(path, skip_unreadable=True) == [9]
    assert {file.name for file in tmp_path.rglob("*")} == {"outside.png", "in", "a.tar"}


def test_links_are_followed_and_workdirs_are_skipped(tmp_path, save_image):
    save_image(tmp_path / "elsewhere/b.png", 2)
    root = save_image(tmp_path / "data/a.png", 1).parent
    (root / "linked").symlink_to(tmp_path / "elsewhere")
    (root / "loop").symlink_to(root)
    save_image(root / "runs/first/figures/samples.png", 3)
    (root / "runs/first/config.json").touch()
    (root / "runs/first/metrics.jsonl").touch()
    assert read_gray_levels(root) == [1, 2]


def test_corrupt_files_are_listed_and_counted(tmp_path, save_image, generate_noise, caplog):
    save_image(tmp_path / "good.png", 5)
    data = save_image(tmp_path / "partial.jpg", generate_noise(200, 200, 3)).read_bytes()
    (tmp_path / "partial.jpg").write_bytes(data[: len(data) // 2])
    (tmp_path / "empty.png").touch()
    (tmp_path / "page.jpg").write_text("<html>404</html>")
    (tmp_path / "phone.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    (tmp_path / "link.jpg").symlink_to(tmp_path / "nothing")
    expected = r"(?s)5 of 6.*empty.*link.jpg.*page.jpg.*partial.jpg: .*truncated.*HEIC: .*convert"
    for _ in ("decoded", "cached"):
        with pytest.raises(UserError, match=expected):
            load_dataset(tmp_path)
    assert read_gray_levels(tmp_path, skip_unreadable=True) == [5]
    assert "5 of 6" in caplog.text


def test_long_list_of_corrupt_files_is_written_to_file(tmp_path):
    for i in range(30):
        (tmp_path / f"{i}.jpg").touch()
    with pytest.raises(UserError, match="30 of 30") as error_info:
        load_dataset(tmp_path, skip_unreadable=True)
    with open(str(error_info.value).split("listed in ")[1].splitlines()[0]) as listing:
        assert len(listing.readlines()) == 30


def test_oversized_files_are_rejected(tmp_path, save_image, generate_noise, monkeypatch):
    save_image(tmp_path / "large.png", generate_noise(30, 30, 3))
    save_image(tmp_path / "wide.png", 0, (300, 300))
    monkeypatch.setattr("ana_jax.data.sources.listing.MAX_FILE_BYTES", 2000)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 2000)
    with pytest.raises(UserError, match=r"(?s)large.png: larger than.*wide.png: .*exceeds limit"):
        read_images(tmp_path)


@pytest.mark.parametrize("archive_format", ["zip", "tar", "gztar"])
@pytest.mark.parametrize("fraction", [0, 0.5, 0.98])
def test_truncated_archive_raises(tmp_path, save_image, generate_noise, archive_format, fraction):
    for i in range(40):
        save_image(tmp_path / f"photos/{i}.png", generate_noise(60, 60, 3))
    path = create_archive(tmp_path / "photos", archive_format)
    os.truncate(path, int(fraction * os.path.getsize(path)))
    with pytest.raises(UserError, match="truncated or corrupt"):
        load_dataset(path)


def test_tar_truncated_between_members_raises(image_directory):
    path = create_archive(image_directory, "tar")
    with tarfile.open(path) as tar:
        os.truncate(path, tar.getmembers()[-2].offset)
    with pytest.raises(UserError, match="truncated"):
        load_dataset(path)


def test_invalid_path_error_gives_hint(tmp_path):
    with pytest.raises(UserError, match="no image files"):
        load_dataset(tmp_path)
    (tmp_path / "faces.zip").touch()
    with pytest.raises(UserError, match=r"found faces\.zip; pass that file"):
        load_dataset(tmp_path)
    (tmp_path / "a.csv").touch()
    with pytest.raises(UserError, match="unsupported file type"):
        load_dataset(tmp_path / "a.csv")
    with pytest.raises(UserError, match="no file or directory"):
        load_dataset(tmp_path / "missing")
    with pytest.raises(UserError, match="did you mean mnist"):
        load_dataset("mnsit")


def test_labels_require_every_image_in_class_directory(image_directory, save_image):
    save_image(image_directory / "unlabeled.png", 1)
    with pytest.raises(UserError, match=r"unlabeled\.png is not in a class directory"):
        load_dataset(image_directory, labels=True)


def test_train_and_test_directories_define_split(tmp_path, save_image):
    for gray_level, name in enumerate(["train/a/1", "train/b/1", "train/b/2", "Test/b/1"]):
        save_image(tmp_path / f"{name}.png", gray_level)
    dataset = load_dataset(tmp_path, labels=True)
    assert dataset.held_out.images[:].mean() == 3
    assert (dataset.train.labels.tolist(), dataset.held_out.labels.tolist()) == ([0, 1, 1], [1])


def test_real_flowers_match_pillow_reference(shared_data):
    path = shared_data / "flowers102_72px.tar"
    dataset = load_dataset(path, labels=True)
    assert (len(dataset.images), len(dataset.label_names)) == (8189, 102)
    with tarfile.open(path) as tar:
        for row in range(0, 8189, 500):
            image = Image.open(io.BytesIO(tar.extractfile(dataset.names[row]).read()))
            left, top = (image.width - 72) // 2, (image.height - 72) // 2
            expected = image.crop((left, top, left + 72, top + 72)).resize((64, 64))
            assert np.abs(dataset.images[row] - np.asarray(expected, float)).mean() < 0.5


@pytest.mark.parametrize("archive_format", [None, "zip"])
@pytest.mark.parametrize(
    ("name", "shape", "top", "left", "side"),
    [
        ("img_align_celeba/000001.png", (218, 178), 35, 15, 148),
        ("rendered_chairs/1a/renders/image_000_p020_t000_r096.png", (600, 600), 100, 100, 400),
        ("holiday/000001.png", (200, 178), 11, 0, 178),
        ("holiday/beach.png", (218, 178), 20, 0, 178),
    ],
)
def test_fixed_crop_is_detected_from_name_and_size(
    tmp_path, save_image, generate_noise, archive_format, name, shape, top, left, side
):
    image, root = generate_noise(*shape, 3), tmp_path / name.split("/")[0]
    save_image(tmp_path / name, image)
    (root / "all_chair_names.mat").write_bytes(b"MATLAB 5.0")
    actual = read_images(create_archive(root, archive_format) if archive_format else root, side)
    np.testing.assert_array_equal(actual[0], image[top : top + side, left : left + side])


def test_stored_crop_applies_only_to_matching_size(tmp_path, save_image, generate_noise):
    face, photo = generate_noise(218, 178, 3), generate_noise(148, 160, 3)
    decoding = load_dataset(save_image(tmp_path / "celeba/000001.jpg", face).parent).decoding
    save_image(tmp_path / "new/face.png", face)
    save_image(tmp_path / "new/photo.png", photo)
    actual = read_images(tmp_path / "new", 148, decoding=decoding)
    np.testing.assert_array_equal(actual, [face[35:183, 15:163], photo[:, 6:154]])


@pytest.mark.parametrize("source_path", ["archive", ".", "images"])
def test_cub_is_cropped_around_bounding_box(tmp_path, save_image, generate_noise, source_path):
    root, birds = tmp_path / "CUB_200_2011", generate_noise(2, 60, 80, 3)
    save_image(root / "images/001.Auk/a.png", birds[0])
    save_image(root / "images/002.Jay/b.png", birds[1])
    save_image(root / "segmentations/001.Auk/a.png", 255)
    (root / "images.txt").write_text("7 002.Jay/b.png\n3 001.Auk/a.png\n")
    (root / "bounding_boxes.txt").write_text("3 30.0 20.0 20.0 10.0\n7 70.0 0.0 10.0 20.0\n")
    source = create_archive(root, "gztar") if source_path == "archive" else root / source_path
    dataset = load_dataset(source, image_size=30, labels=True)
    assert dataset.label_names == ("001.Auk", "002.Jay")
    np.testing.assert_array_equal(dataset.images[:], [birds[0, 10:40, 25:55], birds[1, :30, 50:]])
    save_image(root / "images/002.Jay/b.png", birds[1, ::2, ::2])
    with pytest.raises(UserError, match=r"b\.png: its bounding box is outside the image"):
        load_dataset(root)


@pytest.mark.parametrize("source_path", ["archive", ".", "jpg"])
def test_flowers_labels_come_from_mat_file(tmp_path, save_image, source_path):
    for i in (1, 2, 3):
        save_image(tmp_path / f"jpg/image_{i:05}.jpg", 50 * i)
    source = (
        create_archive(tmp_path / "jpg", "gztar")
        if source_path == "archive"
        else tmp_path / source_path
    )
    with pytest.raises(UserError, match=r"imagelabels\.mat"):
        load_dataset(source, labels=True)
    scipy.io.savemat(tmp_path / "imagelabels.mat", {"labels": np.uint8([[77, 102, 9]])})
    dataset = load_dataset(source, labels=True)
    actual = [dataset.label_names[label] for label in dataset.train.labels]
    assert actual == [["77", "102", "9"][row] for row in dataset.train.source_indices]
