import pytest

from hornbeam.data import binning


@pytest.fixture(params=["entries", "entries and some dense copies", "dense"])
def sparse_storage(request, monkeypatch):
    """Each way to keep a sparse table's bins, however full the table is."""
    monkeypatch.setattr(binning, "_FOR_TABLE", 10**6 if request.param == "dense" else 0)
    monkeypatch.setattr(binning, "_FOR_FEATURE", 0 if request.param == "entries" else 2)
