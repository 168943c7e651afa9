"""Several addresses: which one an agent takes, and what it does when that one fails."""

from collections import Counter

import grpc
import pytest
from agent.rig import push

from interlock_agent.rota import FIRST_RETRY_S, LONGEST_RETRY_S, Rota
from support.server import eventually

ADDRESSES = [f"gateway{number}:7401" for number in range(4)]
HOSTS = [f"gpu{number:05}" for number in range(12_000)]


def test_a_fleet_spreads_evenly_and_so_do_the_hosts_of_a_lost_address():
    rotas = [Rota(host, ADDRESSES) for host in HOSTS]
    shares = Counter(rota.address for rota in rotas)
    assert shares == pytest.approx(dict.fromkeys(ADDRESSES, 3000), rel=0.05)
    orphans = [rota for rota in rotas if rota.address == ADDRESSES[0]]
    assert max(rota.move_on(lasted_s=60) for rota in orphans) <= FIRST_RETRY_S
    shares = Counter(rota.address for rota in orphans)
    assert shares == pytest.approx(dict.fromkeys(ADDRESSES[1:], 1000), rel=0.1)


def test_a_new_address_moves_only_its_own_share_in_whatever_order_it_is_listed():
    for host in HOSTS[:100]:
        before = Rota(host, ADDRESSES).address
        assert Rota(host, ["new:1", *reversed(ADDRESSES)]).address in (before, "new:1")


@pytest.mark.parametrize("lasted_s", [0, 1])
def test_backing_off_is_by_the_round_until_a_stream_lasts(lasted_s):
    rota = Rota("gpu01", ADDRESSES)
    for backoff_s in (0.2, 0.4, 0.8, 1.6, 3.2, LONGEST_RETRY_S, LONGEST_RETRY_S):
        tried, pauses = zip(
            *[(rota.address, rota.move_on(lasted_s)) for _ in ADDRESSES], strict=True
        )
        assert sorted(tried) == ADDRESSES
        assert max(pauses[:-1]) <= FIRST_RETRY_S
        assert backoff_s / 2 <= pauses[-1] <= backoff_s
    rota.move_on(60)
    assert max(rota.move_on(0) for _ in ADDRESSES) <= 2 * FIRST_RETRY_S


def test_an_agent_passes_over_addresses_that_fail_and_names_each_once(fake_server, start_agent):
    servers = [fake_server(grpc.StatusCode.UNAVAILABLE) for _ in range(3)]
    first, second, third = (server.address for server in servers)
    agent = start_agent(f"{first}, {second},{first}", "--server", third)
    for server in servers:
        server.stream(1)
    assert [agent.log().count(f"no stream to {one},") for one in (first, second, third)] == [1] * 3

    for sequence, server in enumerate(servers, start=1):
        server.first = push(sequence)
        eventually(lambda server=server: server.streams[-1].bodies("answer"))
        assert f"connected to {server.address}" in agent.log()
        server.stop()
