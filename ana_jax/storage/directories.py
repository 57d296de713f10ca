"""Directories with a single-writer lock, on the local file system or in a bucket."""

import contextlib
import json
import os
import socket
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import filelock

from ana_jax.errors import UserError

_LOCK_FILE, _MANIFEST_FILE, _PARTIAL_FILE = ".lock", ".manifest.json", ".partial"
_LEASE_SECONDS = 90.0


class Directory:
    """A local directory.

    Attributes:
        location: The path or URL as the user gave it.
        path: Where to read and write files, between `download_changes` and `upload_changes`.
    """

    def __init__(self, location: str) -> None:
        self.location = location
        self.path = Path(location).expanduser().absolute()

    def download_changes(self) -> None:
        pass

    def upload_changes(self) -> None:
        pass

    def is_empty(self) -> bool:
        return not self.path.exists() or set(os.listdir(self.path)) <= {_LOCK_FILE, _PARTIAL_FILE}

    def write_text(self, name: str, text: str) -> None:
        """Replaces a file atomically. The caller must hold the lock."""
        with open(self.path / _PARTIAL_FILE, "w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        os.replace(self.path / _PARTIAL_FILE, self.path / name)

    @contextlib.contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Creates the directory and locks it. Raises UserError if another process has the lock."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / _LOCK_FILE).acquire(blocking=False)
        except filelock.Timeout:
            raise self._build_lock_error("Wait for it or stop it") from None
        with lock:
            yield

    def _build_lock_error(self, remedy: str) -> UserError:
        return UserError(f"another run is writing to {self.location}. {remedy}.")


class RemoteDirectory(Directory):
    """An fsspec URL, such as gs://bucket/run, mirrored in a temporary directory.

    A bucket has no atomic rename for checkpoints. Instead a manifest, written last, lists the
    valid files. The lock is a lease, which its holder renews.
    """

    def __init__(self, location: str) -> None:
        import fsspec

        try:
            self._remote, self._root = fsspec.core.url_to_fs(location)
        except (ImportError, ValueError) as error:
            raise UserError(f"cannot open {location}: {error}") from None
        self._temporary_directory = tempfile.TemporaryDirectory(prefix="ana_jax-")
        self.location, self.path = location, Path(self._temporary_directory.name)
        self._manifest: dict[str, int] = {}  # Each file's modification time, in nanoseconds.

    def _read_json(self, name: str) -> dict:
        self._remote.invalidate_cache()
        try:
            return json.loads(self._remote.cat_file(f"{self._root}/{name}"))
        except FileNotFoundError:
            return {}

    def _write_json(self, name: str, value: dict, mode: str = "overwrite") -> None:
        self._remote.pipe_file(f"{self._root}/{name}", json.dumps(value).encode(), mode=mode)

    def download_changes(self) -> None:
        manifest = self._read_json(_MANIFEST_FILE)
        for name in self._manifest.keys() - manifest.keys():
            (self.path / name).unlink()
            with contextlib.suppress(OSError):
                os.removedirs((self.path / name).parent)
        self.path.mkdir(exist_ok=True)
        for name, modification_time in manifest.items() - self._manifest.items():
            if not (self.path / name).resolve().is_relative_to(self.path.resolve()):
                raise UserError(f"the manifest of {self.location} lists a file outside it: {name}")
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            self._remote.get_file(f"{self._root}/{name}", str(self.path / name))
            os.utime(self.path / name, ns=(modification_time, modification_time))
        self._manifest = manifest

    def upload_changes(self) -> None:
        files = (path for path in self.path.rglob("*") if path.is_file())
        manifest = {str(path.relative_to(self.path)): path.stat().st_mtime_ns for path in files}
        for name, _ in manifest.items() - self._manifest.items():
            self._remote.makedirs(f"{self._root}/{name}".rpartition("/")[0], exist_ok=True)
            self._remote.pipe_file(f"{self._root}/{name}", (self.path / name).read_bytes())
        self._write_json(_MANIFEST_FILE, manifest)
        for name in self._manifest.keys() - manifest.keys():
            self._remote.rm_file(f"{self._root}/{name}")
        self._manifest = manifest

    def is_empty(self) -> bool:
        if self._remote.exists(f"{self._root}/{_MANIFEST_FILE}"):
            return not self._manifest
        return all(name.endswith(_LOCK_FILE) for name in self._remote.find(self._root, maxdepth=8))

    @contextlib.contextmanager
    def acquire_lock(self) -> Iterator[None]:
        def write_lease(mode: str = "overwrite") -> None:
            self._write_json(_LOCK_FILE, {"host": socket.gethostname(), "time": time.time()}, mode)

        def renew_lease() -> None:
            while not is_released.wait(_LEASE_SECONDS / 6):
                with contextlib.suppress(OSError):  # Five more attempts precede the expiry.
                    write_lease()

        self._remote.makedirs(self._root, exist_ok=True)
        if (lease := self._read_json(_LOCK_FILE)) and time.time() - lease["time"] > _LEASE_SECONDS:
            self._remote.rm_file(f"{self._root}/{_LOCK_FILE}")
        try:
            write_lease("create")
        except FileExistsError:
            remedy = f"If it was killed, wait {_LEASE_SECONDS:g} seconds"
            raise self._build_lock_error(remedy) from None
        is_released = threading.Event()
        renewal_thread = threading.Thread(target=renew_lease, daemon=True)
        renewal_thread.start()
        try:
            self.download_changes()
            self.upload_changes()  # From here on, a manifest marks the directory as a workdir.
            yield
            self.upload_changes()
        finally:
            is_released.set()
            renewal_thread.join()
            self._remote.rm_file(f"{self._root}/{_LOCK_FILE}")


def open_directory(location: str) -> Directory:
    """Returns the directory at a path or URL, with an up-to-date local copy of its files."""
    directory = RemoteDirectory(location) if "://" in location else Directory(location)
    directory.download_changes()
    return directory
