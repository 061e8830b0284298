import pytest


@pytest.fixture
def pyplot():
    """Matplotlib without a screen, and no figure left open."""
    import matplotlib.pyplot as pyplot

    pyplot.switch_backend("agg")
    yield pyplot
    pyplot.close("all")
