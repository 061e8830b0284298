"""Writing a file so that a failed or killed write leaves the old one whole."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Give a path to write to, with the same extension, which replaces `path` on success.

    A link is followed and the old file's permissions are kept. A device or pipe, which holds
    nothing to lose and must not be replaced, is given as it is.
    """
    given = Path(path).expanduser()
    if given.exists() and not given.is_file():
        yield given
        return
    target = given.resolve()
    temporary = target.with_name(f".partial-{os.urandom(8).hex()}-{given.name[-40:]}")
    try:
        if target.exists():
            target.open("ab").close()  # a read-only file refuses, as it would a plain write
        temporary.touch(0o600 if target.exists() else 0o666, exist_ok=False)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(given)) from None
    try:
        yield temporary
        with temporary.open("ab") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
