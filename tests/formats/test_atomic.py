import os
import stat
import subprocess
import sys

import pytest

from hornbeam.formats.atomic import replacing

posix = pytest.mark.skipif(os.name != "posix", reason="links, modes and pipes")


@pytest.fixture
def old(tmp_path):
    (path := tmp_path / "model.csv.gz").write_text("old")
    return path


def test_success_replaces_and_leaves_nothing_else(old):
    with replacing(old) as temporary:
        assert temporary.name.endswith(".csv.gz")
        temporary.write_text("new")
        assert old.read_text() == "old"
    assert old.read_text() == "new"
    assert list(old.parent.iterdir()) == [old]


@pytest.mark.parametrize("failure", [OSError, KeyboardInterrupt])
def test_failure_keeps_the_old_file(old, failure):
    with pytest.raises(failure), replacing(old) as temporary:
        temporary.write_text("ne")
        raise failure
    assert old.read_text() == "old"
    assert list(old.parent.iterdir()) == [old]


def test_a_process_that_dies_keeps_the_old_file(old):
    from hornbeam.formats import atomic

    script = (
        "import os, runpy, sys\n"
        "with runpy.run_path(sys.argv[1])['replacing'](sys.argv[2]) as path:\n"
        "    path.write_text('ne'); os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", script, atomic.__file__, old]).returncode == 9
    assert old.read_text() == "old"


def test_the_new_file_is_on_disk_before_the_old_one_goes(old, monkeypatch):
    seen = []
    monkeypatch.setattr(
        os, "fsync", lambda file: seen.append((os.fstat(file).st_size, old.read_text()))
    )
    with replacing(old) as temporary:
        temporary.write_text("newer")
    assert seen == [(5, "old")]


def test_an_absent_folder_is_reported_by_the_name_given(tmp_path):
    with (
        pytest.raises(FileNotFoundError, match=r"absent.model'"),
        replacing(tmp_path / "absent/model"),
    ):
        pass


@posix
def test_links_and_permissions_survive(old):
    old.chmod(0o640)
    (link := old.with_name("link")).symlink_to(old)
    with replacing(link) as temporary:
        temporary.write_text("new")
    assert link.is_symlink()
    assert (old.read_text(), stat.S_IMODE(old.stat().st_mode)) == ("new", 0o640)


@posix
def test_a_pipe_is_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with replacing(pipe) as given:
        assert given == pipe
    assert pipe.is_fifo()
