"""Writing a file so that a failed or killed write leaves the old one whole."""

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Give a path to write to, with the same extension, which replaces `path` on success.

    A link is followed and the old file's permissions are kept. A device or pipe, which holds
    nothing to lose and must not be replaced, is given as it is.
    """
    given = Path(path).expanduser()
    old_mode = given.stat().st_mode if given.exists() else None
    if old_mode is not None and not stat.S_ISREG(old_mode):
        yield given
        return
    target = given.resolve()
    temporary = target.with_name(f".partial-{os.urandom(8).hex()}-{given.name[-40:]}")
    try:
        if old_mode is not None:
            os.close(os.open(target, os.O_WRONLY))  # a read-only file refuses, as it would a write
        temporary.touch(0o666 if old_mode is None else 0o600, exist_ok=False)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(given)) from None
    try:
        yield temporary
        with temporary.open("ab", buffering=0) as written:
            os.fsync(written.fileno())
        if old_mode is not None:
            temporary.chmod(stat.S_IMODE(old_mode))
        temporary.replace(target)
    except BaseException:
        temporary.unlink(missing_ok=True)
        raise
