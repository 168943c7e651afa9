import pytest

from support.streams import plain_channel


@pytest.fixture
def db(tmp_path):
    """Streams do not depend on the kind of database."""
    return f"sqlite:///{tmp_path}/interlock.db"


@pytest.fixture
def connect():
    channels = []

    def channel_to(address):
        channels.append(plain_channel(address))
        return channels[-1]

    yield channel_to
    for channel in channels:
        channel.close()
