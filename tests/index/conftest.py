import pytest

from nearcube.shard.audit import Auditor


@pytest.fixture
def no_audit(monkeypatch):
    """Every query is then answered as the first one would be."""
    monkeypatch.setattr(Auditor, "sample", lambda *_: None)
