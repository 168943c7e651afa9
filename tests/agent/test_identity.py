"""A host's identity, as it expires, is replaced and is renewed."""

from datetime import UTC, datetime

import grpc
import pytest
from agent.rig import Authority, push

from interlock_agent import agent as agent_module
from interlock_agent.certificate import expiry
from interlock_agent.identity import save_identity
from support.server import eventually


@pytest.fixture
def authority():
    return Authority()


@pytest.mark.parametrize("year", [2001, 2049, 2050])  # from 2050 a date has another encoding
def test_the_expiry_of_a_certificate_is_read(authority, year):
    end = datetime(year, 2, 3, 4, 5, 6, tzinfo=UTC)
    assert expiry(authority.identity(not_after=end).certificate) == end


def test_an_expired_certificate_is_explained(authority, fake_server, start_agent, tmp_path):
    server = fake_server(push(), authority.credentials())
    expired = authority.identity(not_after=datetime(2020, 1, 2, tzinfo=UTC))
    save_identity(tmp_path / "state", "gpu01", expired)
    agent = start_agent(server.address, no_auth=False)
    eventually(lambda: "expired at 2020-01-02 00:00 UTC: run `interlock enrol`" in agent.log())
    save_identity(tmp_path / "state", "gpu01", authority.identity())
    assert not server.stream().answer(1).error


def test_enrolling_again_ends_the_long_pause_after_a_refusal(
    authority, fake_server, run_agent, tmp_path, monkeypatch
):
    monkeypatch.setattr(agent_module, "SLOW_RETRY_S", 1e6)
    server = fake_server(push(), authority.credentials())
    save_identity(tmp_path, "gpu01", authority.identity("old"))
    parts = run_agent(server, no_auth=False)
    server.stream().answer(1)
    server.stream().send(grpc.StatusCode.UNAUTHENTICATED)
    eventually(lambda: parts.troubles)
    save_identity(tmp_path, "gpu01", authority.identity("new"))
    assert list(server.stream(1).identities) == [b"new"]
