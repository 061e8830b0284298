"""The disk cache of compiled kernels.

An entry's name is a hash of the target, the kernel's module and every Hornbeam module that it
imports, however indirectly, so changed source never finds old code.
"""

import contextlib
import functools
import hashlib
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import platformdirs

from hornbeam.runtime.target import FINGERPRINT

_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(rb"\nfrom (hornbeam[\w.]*) import (\([^)]*\)|.*)")
_DIGEST_BYTES = hashlib.sha256().digest_size


def folder() -> Path:
    return Path(os.environ.get("HORNBEAM_CACHE_DIR") or platformdirs.user_cache_dir("hornbeam"))


@functools.cache
def _source_of(module: bytes) -> Path | None:
    base = _ROOT.joinpath(*module.decode().split("."))
    return next(filter(Path.is_file, (base.with_suffix(".py"), base / "__init__.py")), None)


@functools.cache
def _digest_and_imports(path: Path) -> tuple[bytes, set[Path]]:
    source, imported = path.read_bytes(), set()
    for module, names in _IMPORT.findall(b"\n" + source):
        imported.add(found := _source_of(module))
        if found and found.name == "__init__.py":
            imported |= {_source_of(module + b"." + name) for name in re.findall(rb"\w+", names)}
    return hashlib.sha256(source).digest(), set(filter(None, imported))


@functools.cache
def source_digest(path: Path) -> bytes:
    """A hash of a source file and of all that it takes by top-level `from hornbeam... import`."""
    seen, waiting = {path}, [path]
    while waiting:
        imported = _digest_and_imports(waiting.pop())[1] - seen
        seen |= imported
        waiting += imported
    return b"".join(sorted(_digest_and_imports(file)[0] for file in seen))


def fetch(source: Path, name: str, build: Callable[[], bytes]) -> bytes | None:
    """The entry for a kernel. If there is none, store what `build` returns, and return None."""
    if not source.is_file():
        build()
        return None
    key = hashlib.sha256(source_digest(source) + f"{FINGERPRINT}{name}".encode()).hexdigest()
    path = folder() / f"{source.stem}-{key[:32]}.kernel"
    if (entry := _read(path)) is not None:
        return entry
    with _locked(path):
        if (entry := _read(path)) is None:
            _write(path, build())
        return entry


def _read(path: Path) -> bytes | None:
    try:
        content = path.read_bytes()
    except OSError:
        return None
    digest, entry = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
    return entry if hashlib.sha256(entry).digest() == digest else None


def _write(path: Path, entry: bytes) -> None:
    # Readers verify the digest, so a half-written file is a miss. Unwritable means uncached.
    with contextlib.suppress(OSError):
        path.write_bytes(hashlib.sha256(entry).digest() + entry)


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Let one process compile while the others wait for its result."""
    from filelock import FileLock

    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            stack.enter_context(FileLock(path.with_suffix(".lock"), timeout=120))
        yield


def is_first_use(version: str) -> bool:
    """True for the first caller to compile this version into the cache, or if there is no cache."""
    try:
        (folder() / f"announced-{version}").touch(exist_ok=False)
    except OSError as error:
        return not isinstance(error, FileExistsError)
    return True
