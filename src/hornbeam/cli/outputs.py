"""Files that commands write."""

import errno
import os
from pathlib import Path

from hornbeam.cli.arguments import UsageError


def check_destination(out: str, *inputs: str) -> Path:
    """Refuse, before any work, a path that cannot be written or that would replace an input."""
    path = Path(out).expanduser()
    for name in inputs:
        given = Path(name).expanduser()
        if path.is_file() and given.is_file() and path.samefile(given):
            raise UsageError(f"writing to {out} would replace the input: choose another name")
    fault = 0
    if path.is_dir():
        fault = errno.EISDIR
    elif not path.parent.is_dir():
        fault = errno.ENOENT
    elif not os.access(path if path.exists() else path.parent, os.W_OK):
        fault = errno.EACCES
    if fault:
        raise OSError(fault, os.strerror(fault), out)
    return path
