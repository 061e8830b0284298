import functools

import pytest

from hornbeam.cli import main
from tests.support.files import as_csv, run, sales_rows, write


@pytest.fixture
def hornbeam(capsys, tmp_path, monkeypatch):
    """Runs a command in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return functools.partial(run, capsys)


@pytest.fixture
def table(tmp_path):
    """Writes columns as a CSV file."""

    def written(name="data.csv", /, **columns):
        rows = [list(columns), *zip(*columns.values(), strict=True)]
        return write(tmp_path / name, as_csv(rows))

    return written


@pytest.fixture(scope="session")
def sales(tmp_path_factory):
    return write(tmp_path_factory.mktemp("sales") / "sales.csv", as_csv(sales_rows()))


@pytest.fixture(scope="session")
def sales_model(sales):
    model = sales.with_suffix(".hornbeam")
    options = ["--target", "revenue", "--id", "receipt", "--rounds", "15", "--out", str(model)]
    assert main(["train", str(sales), *options]) == 0
    return model
