import pytest

from tests.support.clusters import local_client


@pytest.fixture(scope="session")
def cluster_client():
    with local_client(4) as client:
        yield client


@pytest.fixture
def client(cluster_client):
    cluster_client.wait_for_workers(4, timeout=120)  # nannies replace those that a test has killed
    with cluster_client.as_current():
        yield cluster_client
