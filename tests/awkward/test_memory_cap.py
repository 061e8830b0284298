"""Input past a limit is refused before memory is spent on it."""

import json
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest

import hornbeam
from hornbeam.formats import container

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on address space")

# The cap is counted from what the libraries take, which depends on the machine.
PROGRAM = """
import json, resource, sys
import duckdb, numpy as np, sklearn.datasets
import hornbeam.cli.commands.convert, hornbeam.cli.training
from hornbeam import DMatrix, XGBClassifier, cli

with open("/proc/self/statm") as file:
    cap = int(file.read().split()[0]) * resource.getpagesize() + (1 << 30)
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
sys.stderr = sys.stdout
for case in sys.argv[1:]:
    try:
        eval(case)
    except (ValueError, MemoryError) as error:
        print(repr(error))
"""

TRAIN = "cli.main('train {} --nthread 1'.split())"
CONVERT = "cli.main('convert {} out.hornbeam'.split())"
CASES = {
    "np.empty(1 << 30)": "MemoryError",
    TRAIN.format("far.svm"): "under 16,777,216",
    "DMatrix('far.svm?format=libsvm')": "16,777,216",
    TRAIN.format("prices.csv --target y --task classification"): "not a set of classes",
    TRAIN.format("counts.csv --target y --task classification"): "not a set of classes",
    "XGBClassifier(n_jobs=1).fit(np.ones((9**5, 1)), np.arange(9**5) / 7)": "continuous",
    "XGBClassifier(n_jobs=1).fit(np.ones((9**5, 1)), np.arange(9**5))": "59,049",
    CONVERT.format("huge.hornbeam"): "claims 1,000,000,000,000 entries",
    CONVERT.format("huge.json"): "claims 1,000,000,000,000 nodes",
}


def write_files(folder):
    (folder / "far.svm").write_text("1 1:1\n0 4000000000:1\n")
    for name, step in (("prices", 0.37), ("counts", 1)):
        lines = (f"{row % 9},{row * step}\n" for row in range(50_000))
        (folder / f"{name}.csv").write_text("x,y\n" + "".join(lines))
    header = json.dumps({"arrays": [["feature", "<i4", [10**12]]]}).encode()
    rest = struct.pack("<QQ", 32 + len(header), len(header)) + header
    opening = container.MAGIC + struct.pack("<II", 1, zlib.crc32(rest))
    (folder / "huge.hornbeam").write_bytes(opening + rest)
    document = json.loads(
        hornbeam.train({}, hornbeam.DMatrix(np.eye(4), range(4)), 1).save_raw("json")
    )
    (tree,) = document["learner"]["gradient_booster"]["model"]["trees"]
    tree["tree_param"]["num_nodes"] = str(10**12)
    (folder / "huge.json").write_text(json.dumps(document))


def test_refusals_fit_in_a_gigabyte(tmp_path):
    write_files(tmp_path)
    command = [sys.executable, "-c", PROGRAM, *CASES]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    for (case, cause), line in zip(CASES.items(), done.stdout.splitlines(), strict=True):
        assert cause in line, case
