"""Against the real kernel. What was set is read with iproute2, which the agent does not use."""

import re
import socket
import time
from contextlib import suppress

import pytest

from interlock_agent.enforcers import create
from interlock_agent.enforcers.interface import Held, Lane, Limit, Result
from interlock_agent.port import Port
from support.bottleneck import kernel_ceilings
from support.server import eventually

PORT = Port("nic", None, 1, "eth0", infiniband=False)
A, B, DEFAULT = Lane(0, 26, 3), Lane(1, 10, 1), Lane(0, 0, 0)
NEIGHBOUR = {socket.AF_INET: "192.0.2.2", socket.AF_INET6: "2001:db8::2"}
HEADERS = {socket.AF_INET: 14 + 20 + 8, socket.AF_INET6: 14 + 40 + 8}


@pytest.fixture
def restart(host, journal, tmp_path):
    def make():
        with host.entered():
            return create("tc", journal, tmp_path)

    return make


@pytest.fixture
def enforcer(restart):
    return restart()


@pytest.fixture
def apply(enforcer):
    return lambda *limits: enforcer.apply(PORT, limits, lossless=True)


@pytest.fixture
def send(host):
    """Sends frames of a given size out of eth0, to a neighbour that never answers."""
    host.run("ip address add 192.0.2.1/24 dev eth0", "ip address add 2001:db8::1/64 dev eth0 nodad")
    for address in NEIGHBOUR.values():
        host.run(f"ip neighbour add {address} lladdr 02:00:00:00:00:02 dev eth0")

    def frames(dscp, count, size=1000, family=socket.AF_INET, to=None):
        with host.entered(), socket.socket(family, socket.SOCK_DGRAM) as sender:
            marking = dscp << 2 | 0b10  # with an ECN bit, which must not matter
            sender.setsockopt(socket.IPPROTO_IP, socket.IP_TOS, marking)
            if family == socket.AF_INET6:
                sender.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_TCLASS, marking)
            sender.setblocking(False)
            with suppress(BlockingIOError):
                for _ in range(count):
                    sender.sendto(bytes(size - HEADERS[family]), (to or NEIGHBOUR[family], 9))

    return frames


def settings(host):
    return host.run("tc qdisc show dev eth0") + host.run("ip link show eth0")


@pytest.mark.parametrize("gbps", [0.0001, 0.25, 10, 400])
def test_the_kernel_has_the_ceiling_and_a_burst(host, apply, gbps):
    results = apply(Limit(A, gbps, gbps), Limit(B, 1, None))
    assert results == [Result(Held.CEILING, gbps), Result(Held.CEILING)]
    assert kernel_ceilings(host, "eth0") == {26: pytest.approx(gbps), 10: None}
    assert not re.search(r"burst 0b", host.run("tc class show dev eth0 classid 11c0:11a"))


@pytest.mark.parametrize("family", NEIGHBOUR)
def test_bytes_are_counted_by_dscp(enforcer, apply, send, family):
    assert enforcer.sent_bytes(PORT) is None
    apply(Limit(A, 1, 1), Limit(B, 1, None))
    for dscp, count in {26: 3, 10: 5, 27: 20}.items():
        send(dscp, count, family=family)
    sent = enforcer.sent_bytes(PORT)
    assert (sent[26], sent[10]) == (3000, 5000)
    assert 20_000 <= sent[None] < 22_000  # with what IPv6 sends of its own accord


@pytest.mark.parametrize("family", NEIGHBOUR)
@pytest.mark.parametrize(("lane", "size"), [(A, 1000), (DEFAULT, 1000), (DEFAULT, 200)])
def test_a_lane_is_held_and_other_traffic_is_not(enforcer, apply, send, lane, size, family):
    began = time.monotonic()
    apply(Limit(lane, 1, 0.0001))
    send(lane.dscp, 80, size, family)
    send(46, 80, family=family)
    sent = enforcer.sent_bytes(PORT)
    assert 0 < sent[lane.dscp] <= 12_500 * (time.monotonic() - began) + 2_500
    assert sent[None] >= 80_000


@pytest.mark.parametrize("family", NEIGHBOUR)
def test_arp_and_small_packets_pass_a_deep_queue_in_the_default_lane(host, apply, send, family):
    apply(Limit(DEFAULT, 1, 0.0001))
    with host.entered():
        wire = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(3))
    with wire:
        wire.bind(("peer", 0))
        wire.settimeout(30)
        for _ in range(8):  # 50 s of queue
            send(0, 80, family=family)
        send(0, 1, size=333, family=family)
        send(0, 1, to="192.0.2.3")
        awaited, large = {"small", "arp"}, 0
        while awaited:
            frame = wire.recv(2000)
            large += len(frame) == 1000
            awaited -= {len(frame) == 333 and "small", frame[12:14] == b"\x08\x06" and "arp"}
    assert large < 300


def test_totals_survive_a_change_and_a_lane_that_leaves_and_returns(enforcer, apply, send):
    seen = []
    for between in ([Limit(A, 1, 2)], [Limit(B, 1, 2)], []):
        apply(*between)
        apply(Limit(A, 1, 1))
        send(26, 2)
        seen.append(enforcer.sent_bytes(PORT)[26])
    assert seen == [2000, 4000, 6000]


def test_a_lane_that_leaves_is_no_longer_shaped(host, enforcer, apply, send):
    apply(Limit(DEFAULT, 1, 0.0001), Limit(A, 1, 0.0001), Limit(B, 1, 1))
    apply(Limit(B, 1, 1))
    send(26, 10)
    send(0, 10)
    assert kernel_ceilings(host, "eth0") == {10: 1}
    assert enforcer.sent_bytes(PORT)[None] >= 20_000


@pytest.mark.parametrize(
    "damage",
    [
        "tc qdisc delete dev eth0 root",
        "tc filter delete dev eth0",
        "tc class change dev eth0 classid 11c0:11a htb rate 1kbit",
        "tc filter add dev eth0 pref 5 protocol ip u32 match u32 0 0 flowid 11c0:1",
    ],
)
def test_a_change_by_another_is_repaired(host, enforcer, apply, send, damage):
    apply(Limit(A, 1, 1))
    host.run(damage)
    assert apply(Limit(A, 1, 1)) == [Result(Held.CEILING, 1)]
    send(26, 4)
    assert (kernel_ceilings(host, "eth0"), enforcer.sent_bytes(PORT)[26]) == ({26: 1}, 4000)


def test_a_restart_keeps_the_queues_as_they_are(journal, restart, apply, send):
    apply(Limit(A, 1, 1))
    send(26, 4)
    successor = restart()
    successor.apply(PORT, [Limit(A, 1, 1)], lossless=True)
    assert (successor.sent_bytes(PORT)[26], journal.writes) == (4000, 1)


@pytest.mark.parametrize("undo", ["clear", "no limits"])
def test_the_default_comes_back_even_after_a_crash(host, journal, restart, apply, undo):
    host.run("tc qdisc add dev eth0 clsact")
    found = eventually(lambda: "state UP" in (now := settings(host)) and now)
    apply(Limit(A, 1, 1), Limit(DEFAULT, 1, 1))
    assert settings(host) != found
    assert (
        restart().clear() if undo == "clear" else restart().apply(PORT, [], lossless=True)
    ) == []
    assert (settings(host), journal) == (found, {})


@pytest.mark.parametrize("qdisc", ["htb", "tbf rate 1gbit burst 1m limit 1m"])
@pytest.mark.parametrize("agent_first", [False, True])
def test_an_operators_qdisc_is_never_replaced(host, enforcer, apply, qdisc, agent_first):
    if agent_first:
        apply(Limit(A, 1, 1))
    host.run(f"tc qdisc replace dev eth0 root handle 1: {qdisc}")
    [result] = apply(Limit(A, 1, 1))
    assert (result.held, result.ceiling_gbps) == (Held.ACCOUNTED, None)
    assert f"a qdisc that the agent did not make ({qdisc[:3]})" in result.problem
    assert (enforcer.sent_bytes(PORT), enforcer.clear()) == (None, [])
    assert host.run("tc qdisc show dev eth0").startswith(f"qdisc {qdisc[:3]} 1:")


def test_an_interface_that_goes_and_returns_is_shaped_again(host, journal, enforcer, apply):
    apply(Limit(A, 1, 1))
    host.run("ip link delete eth0")
    assert enforcer.sent_bytes(PORT) is None
    assert apply(Limit(A, 1, 1))[0].problem == "eth0 cannot be shaped: No such device"
    host.cable("eth0", host, "peer")
    assert apply(Limit(A, 1, 1)) == [Result(Held.CEILING, 1)]
    assert (enforcer.clear(), kernel_ceilings(host, "eth0"), journal) == ([], {}, {})


def test_what_tc_cannot_hold_is_a_problem(enforcer, apply):
    [tiny] = apply(Limit(A, 1, 1e-12))
    assert (tiny.ceiling_gbps, bool(tiny.problem)) == (0.0001, True)
    twins = apply(Limit(A, 1, 1), Limit(Lane(1, 26, 3), 1, 2))
    assert twins == [Result(Held.ACCOUNTED, 3, "another lane has DSCP 26 too")] * 2
    bare = Port("mlx5_0", "mlx5_0", 1, None, infiniband=True)
    assert "cannot see RDMA" in enforcer.apply(bare, [Limit(A, 1, 1)], lossless=True)[0].problem
    assert (enforcer.ceiling_range(bare), enforcer.sent_bytes(bare)) == (None, None)
