def pytest_collection_modifyitems(config, items):
    """With --shards, leave out the tests that never meet the shared server: they would only run as before."""
    if config.getoption("--shards"):
        items[:] = [item for item in items if "server" in item.fixturenames]
