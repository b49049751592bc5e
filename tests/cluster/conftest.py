import pytest

from benchmarks.networks import NoNetworkError, ip, own_network


@pytest.fixture(scope="module")
def network():
    """Moves a module's tests into a network namespace, whose only other interface is the bridge `hub`."""
    try:
        with own_network():
            ip("link add hub type bridge")
            ip("address add 10.77.0.1/24 dev hub")
            ip("link set hub up")
            yield
    except NoNetworkError as reason:
        pytest.skip(str(reason))
