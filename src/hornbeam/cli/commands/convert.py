"""`hornbeam convert`"""

import argparse

from hornbeam import formats
from hornbeam.cli.arguments import UsageError
from hornbeam.cli.outputs import check_destination
from hornbeam.cli.terminal import counted, show_json, show_line


def run(arguments: argparse.Namespace) -> None:
    out = check_destination(arguments.out, arguments.model)
    format = out.suffix.lower().removeprefix(".")
    if format not in formats.FORMATS:
        endings = ", ".join(f".{name}" for name in formats.FORMATS)
        raise UsageError(f"the name {arguments.out} must end in one of {endings}")
    model = formats.load(arguments.model)
    formats.save(model, out)
    if arguments.json:
        show_json({"model": str(out), "format": format, "trees": model.forest.trees})
    else:
        show_line(f"Wrote {out}, from {counted(model.forest.trees, 'tree')}.")
