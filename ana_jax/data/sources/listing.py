"""Lists the image files of a directory, a zip or a tar archive, and reads their bytes.

Archives are never extracted. A member's name is only an identifier, never a path to write to.
"""

import contextlib
import dataclasses
import os
import re
import tarfile
import unicodedata
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from ana_jax.data.sources.errors import CORRUPT_FILE_ERRORS
from ana_jax.errors import UserError

MAX_FILE_BYTES = 1 << 30


def _parse_suffixes(text: str) -> frozenset[str]:
    return frozenset(f".{suffix}" for suffix in text.split())


IMAGE_SUFFIXES = _parse_suffixes(
    "jpg jpeg jpe jfif mpo png apng gif webp avif bmp dib tif tiff jp2 j2k ppm pgm pbm pnm tga "
    "psd pcx qoi"
)
# Image formats that Pillow cannot decode. Such a file is reported as unreadable, unless a file in
# a supported format has the same path apart from its suffix.
UNSUPPORTED_SUFFIXES = _parse_suffixes("heic heif jxl exr dcm dng cr2 cr3 nef arw orf raf rw2")
_TEXT_SUFFIXES = _parse_suffixes("txt json xml csv tsv md html xmp")
_SIGNATURE = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|II\*\0|MM\0\*", re.DOTALL)
_DATA_FILE_NAME = re.compile(r"\.(zip|tar|tgz|gz|np[yz]|h5|hdf5)$|ubyte$")
_SYSTEM_DIRECTORIES = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")
_ZIP_UTF8_FLAG = 0x800


@dataclasses.dataclass(frozen=True, slots=True)
class FileEntry:
    """One file of a listing.

    Attributes:
        name: The relative path, with forward slashes, in Unicode NFC.
        handle: The argument for `FileListing.open_file`: a path or an archive member.
        offset: The position in the archive, which is fastest to read in ascending order.
    """

    name: str
    handle: Any
    offset: int = 0


@dataclasses.dataclass(frozen=True)
class FileListing:
    """The files of a source.

    Attributes:
        image_files: The image files, sorted by path.
        other_files: The remaining files.
        open_file: Opens the `handle` of either kind. It must be called from one thread.
    """

    image_files: list[FileEntry]
    other_files: list[FileEntry]
    open_file: Callable[[Any], IO[bytes]]

    def read_file(self, file: FileEntry) -> bytes | str:
        """Returns the file's bytes, or a message that says why it cannot be read."""
        if get_suffix(file.name) in UNSUPPORTED_SUFFIXES:
            return "this format is not supported; convert it to JPEG or PNG"
        try:
            with self.open_file(file.handle) as stream:
                data = _read_up_to_limit(stream)
        except (*CORRUPT_FILE_ERRORS, FileNotFoundError, PermissionError, RuntimeError) as error:
            return getattr(error, "strerror", None) or str(error)
        return data if len(data) <= MAX_FILE_BYTES else "larger than the limit of 1 GiB"

    def check_has_images(self) -> None:
        """Raises UserError if there are no image files, naming some files that there are."""
        if self.image_files:
            return
        names = sorted(file.name for file in self.other_files)
        data_names = [name for name in names if _DATA_FILE_NAME.search(name)]
        examples = f"; found {', '.join((data_names or names)[:3])}" if names else ""
        hint = "pass that file, or the directory of idx files" if data_names else "check the path"
        raise UserError(f"no image files{examples}; {hint}")


def _read_up_to_limit(stream: IO[bytes]) -> bytes:
    """Reads until just past `MAX_FILE_BYTES`, without allocating that much for a small file."""
    chunks: list[bytes] = []
    while sum(map(len, chunks)) <= MAX_FILE_BYTES and (chunk := stream.read(1 << 20)):
        chunks.append(chunk)
    return b"".join(chunks)


def get_suffix(name: str) -> str:
    """Returns the lowercase suffix of `name` with its dot, or ""."""
    return name[name.rfind(".") :].lower() if "." in name else ""


def get_base_name(name: str) -> str:
    """Returns the last component of a path with forward slashes."""
    return name.rpartition("/")[2]


def normalize_path(name: str) -> str:
    """Converts a path to Unicode NFC and forward slashes, without empty or "." components."""
    parts = unicodedata.normalize("NFC", name).replace("\\", "/").split("/")
    return "/".join(part for part in parts if part not in ("", "."))


def list_directory(root: Path) -> FileListing:
    """Lists the files under `root`, at any depth."""
    return _classify_files(list(_walk_directory(str(root), "", frozenset())), open_unbuffered)


@contextlib.contextmanager
def list_archive(path: Path) -> Iterator[FileListing]:
    """Yields the listing of a zip or tar archive, which stays open within the context."""
    if get_suffix(path.name) == ".zip":
        with zipfile.ZipFile(path) as archive:
            files = [
                FileEntry(normalize_path(_decode_zip_name(info)), info, info.header_offset)
                for info in archive.infolist()
                if not info.is_dir()
            ]
            yield _classify_files(_filter_members(files), archive.open)
        return

    def open_member(member: tarfile.TarInfo) -> IO[bytes]:
        with contextlib.suppress(KeyError):
            if stream := tar.extractfile(member):
                return stream
        raise FileNotFoundError("a link to a file outside the archive")

    with tarfile.open(path, encoding="utf-8") as tar:
        files = [
            FileEntry(normalize_path(member.name), member, member.offset)
            for member in tar
            if member.isfile() or member.islnk() or member.issym()
        ]
        _check_tar_end(tar)
        yield _classify_files(_filter_members(files), open_member)


def open_unbuffered(path: str | Path) -> IO[bytes]:
    """Opens a file for binary reading, without a buffer."""
    return open(path, "rb", buffering=0)


def is_image_file(file: FileEntry, open_file: Callable[[Any], IO[bytes]]) -> bool:
    """Classifies a file by its suffix or, if the suffix is unknown, by its first bytes."""
    suffix = get_suffix(file.name)
    if suffix in IMAGE_SUFFIXES or suffix in UNSUPPORTED_SUFFIXES or suffix in _TEXT_SUFFIXES:
        return suffix not in _TEXT_SUFFIXES
    with (
        contextlib.suppress(*CORRUPT_FILE_ERRORS, OSError, RuntimeError),
        open_file(file.handle) as stream,
    ):
        return _SIGNATURE.match(stream.read(12)) is not None
    return False


def _is_hidden(component: str) -> bool:
    return (component.startswith(".") and component != "..") or component in _SYSTEM_DIRECTORIES


def _walk_directory(directory: str, prefix: str, ancestors: frozenset[str]) -> Iterator[FileEntry]:
    """Yields files, following links except in cycles. Skips workdirs, which hold figures."""
    real_path = os.path.realpath(directory)
    with os.scandir(directory) as scanner:
        entries = [entry for entry in scanner if not _is_hidden(entry.name)]
    is_workdir = {"config.json", "metrics.jsonl"} <= {entry.name for entry in entries}
    if real_path in ancestors or is_workdir:
        return
    for entry in entries:
        name = prefix + unicodedata.normalize("NFC", entry.name)
        if entry.is_dir():
            yield from _walk_directory(entry.path, f"{name}/", ancestors | {real_path})
        elif entry.is_file() or not os.path.exists(entry.path):  # Broken links are reported later.
            yield FileEntry(name, entry.path)


def _filter_members(members: list[FileEntry]) -> list[FileEntry]:
    """Drops hidden members. Of several with the same name, keeps the last, as extraction would."""
    by_name = {file.name: file for file in members}
    return [file for name, file in by_name.items() if not any(map(_is_hidden, name.split("/")))]


def _decode_zip_name(info: zipfile.ZipInfo) -> str:
    """Decodes a member's name. macOS and Linux write UTF-8 without setting the UTF-8 flag."""
    if not info.flag_bits & _ZIP_UTF8_FLAG:
        with contextlib.suppress(UnicodeError):
            return info.filename.encode("cp437").decode()
    return info.filename


def _check_tar_end(tar: Any) -> None:
    """Raises if the archive is incomplete.

    tarfile treats a truncated or corrupt header as the end, and never reaches gzip's checksum.
    """
    tar.fileobj.seek(tar.offset)
    if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise EOFError("the archive has no end marker")
    while tar.fileobj.read(1 << 20):
        pass


def _classify_files(files: list[FileEntry], open_file: Callable[[Any], IO[bytes]]) -> FileListing:
    stems = {x.name.rpartition(".")[0] for x in files if get_suffix(x.name) in IMAGE_SUFFIXES}
    image_files: list[FileEntry] = []
    other_files: list[FileEntry] = []
    for file in sorted(files, key=lambda file: file.offset):
        is_unsupported = get_suffix(file.name) in UNSUPPORTED_SUFFIXES
        has_supported_copy = is_unsupported and file.name.rpartition(".")[0] in stems
        is_image = not has_supported_copy and is_image_file(file, open_file)
        (image_files if is_image else other_files).append(file)
    image_files.sort(key=lambda file: file.name.replace("/", "\0"))
    return FileListing(image_files, other_files, open_file)
