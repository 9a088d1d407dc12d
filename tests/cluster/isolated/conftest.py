import pytest

from tests.cluster import namespace


@pytest.fixture(scope="session", autouse=True)
def only_loopback():
    if not namespace.is_inside():
        pytest.exit("These tests must have no network. Run tests/cluster/test_isolated.py instead.", returncode=1)
