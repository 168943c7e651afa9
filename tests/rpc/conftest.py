import pytest


@pytest.fixture
def db(tmp_path):
    """Streams do not depend on the kind of database."""
    return f"sqlite:///{tmp_path}/interlock.db"
