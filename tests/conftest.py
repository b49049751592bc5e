from contextlib import ExitStack

import numpy as np
import pytest

pytest.register_assert_rewrite("chunks", "serving", "oracle")

from serving import Server  # noqa: E402

from benchmarks.networks import NoNetworkError, own_network  # noqa: E402


def pytest_addoption(parser):
    parser.addoption("--shards", type=int, help="run the shared server on Ray, with this many shards a collection")
    parser.addoption("--workers", type=int, default=1, help="run the shared server with this many workers")


def pytest_collection_modifyitems(config, items):
    """Tests that do not use the shared server would only repeat the plain run."""
    if config.getoption("--workers") > 1 or config.getoption("--shards"):
        items[:] = [item for item in items if "server" in item.fixturenames]


@pytest.fixture(scope="session", autouse=True)
def cluster_options(request):
    """With --shards, the whole run moves into a network namespace, which Ray cannot leave."""
    with ExitStack() as stack:
        if shards := request.config.getoption("--shards"):
            try:
                stack.enter_context(own_network())
            except NoNetworkError as reason:
                pytest.skip(str(reason))
        yield ["--ray", "local", "--shards", shards] if shards else []


@pytest.fixture(scope="session")
def server(request, tmp_path_factory, cluster_options):
    """One durable, keyless server for every test that does not need its own."""
    workers = request.config.getoption("--workers")
    with Server("--data", tmp_path_factory.mktemp("shared"), *cluster_options, workers=workers) as running:
        yield running


@pytest.fixture
def client(server):
    return server.client


@pytest.fixture
def create(server):
    """Makes collections on the shared server, `create(dim, metric="l2", **settings)`, and deletes them afterwards."""
    made = []

    def make(*arguments, **settings):
        made.append(server.create(*arguments, **settings))
        return made[-1]

    yield make
    for collection in made:
        server.client.delete(collection.path)


@pytest.fixture
def start_server():
    """Starts servers of the test's own, with the arguments of `Server`, and stops them afterwards."""
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(Server(*arguments, **options))


@pytest.fixture
def rng():
    return np.random.default_rng(0)
