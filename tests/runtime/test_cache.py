"""The cache, through real processes on a copy of the runtime."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import hornbeam
from hornbeam.runtime.jit import COMPILING_NOTICE

ANSWER = """
from hornbeam.factor import scaled
from hornbeam.runtime.jit import kernel
@kernel
def answer(x: int):
    return scaled(x)
"""
FACTOR = """
from hornbeam.constant import FACTOR
from hornbeam.runtime.jit import helper
@helper
def scaled(x):
    return FACTOR * x
"""
PROGRAM = """
from hornbeam.answer import answer
from hornbeam.runtime import compiler
compile_entry, calls = compiler.compile_entry, []
compiler.compile_entry = lambda *a, **k: calls.append(1) or compile_entry(*a, **k)
print(answer(7), len(calls))
"""


@pytest.fixture
def package(tmp_path):
    package = tmp_path / "hornbeam"
    shutil.copytree(Path(hornbeam.__file__).parent / "runtime", package / "runtime")
    files = {"__init__": "", "answer": ANSWER, "factor": FACTOR, "constant": "FACTOR = 2"}
    for name, source in files.items():
        (package / f"{name}.py").write_text(source)
    return package


def start(package, cache="cache"):
    paths = {"PYTHONPATH": str(package.parent), "HORNBEAM_CACHE_DIR": str(package.parent / cache)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", PROGRAM], env=os.environ | paths, **pipes)


def test_processes_compile_once_and_never_run_stale_or_damaged_code(package):
    outputs = [process.communicate() for process in [start(package) for _ in range(3)]]
    assert sorted(out for out, _ in outputs) == ["14 0\n", "14 0\n", "14 1\n"]
    assert "".join(err for _, err in outputs) == COMPILING_NOTICE + "\n"
    (package / "constant.py").write_text("FACTOR = 30")
    assert start(package).communicate() == ("210 1\n", "")
    for entry in (package.parent / "cache").glob("*.kernel"):
        entry.write_bytes(entry.read_bytes()[:-9])
    assert start(package).communicate() == ("210 1\n", "")


def test_a_cache_that_cannot_be_written_is_done_without(package):
    assert start(package, "hornbeam/answer.py/cache").communicate()[0] == "14 1\n"


def test_kernel_modules_import_in_the_form_that_the_cache_follows():
    for path in Path(hornbeam.__file__).parent.rglob("*.py"):
        lines = path.read_text(encoding="utf-8").splitlines()
        if any(line.startswith(("@kernel", "@task", "@helper", "@brief_kernel")) for line in lines):
            assert not [line for line in lines if line.startswith(("import hornbeam", "from ."))], (
                path
            )
