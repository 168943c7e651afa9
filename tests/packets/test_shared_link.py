"""Real packets, the real server and real agents. benchmarks/packets.py has the exact figures.

A busy machine lowers rates, so upper bounds are tight, lower ones loose, and both are retried.
"""

import pytest

from support.bottleneck import DSCP, TENANTS, TOOLS, bottleneck, kernel_ceilings
from support.namespaces import why_not
from support.server import eventually

WINDOW_S = 1.5
LINK_GBPS = 0.08  # little enough for a small share of one core
HIGH, LOW = (TENANTS[name].guarantee * LINK_GBPS for name in ("high", "low"))
SHARED = {"high": LINK_GBPS * HIGH / (HIGH + LOW), "low": LINK_GBPS * LOW / (HIGH + LOW)}


@pytest.fixture
def testbed(tmp_path):
    if reason := why_not(*TOOLS):
        pytest.skip(reason)
    with bottleneck(LINK_GBPS, tmp_path) as (network, interlock):
        try:
            yield network, interlock
        finally:
            print(interlock.logs())
        assert "Traceback" not in interlock.logs()


def expect(network, **ceilings):
    """The kernel comes to have these ceilings, and the packets keep to them and near them."""

    def in_force():
        found = {name: network.ceiling(name) for name in ceilings}
        return found == pytest.approx(ceilings, rel=0.02)

    def kept():
        eventually(in_force, 60)
        rates = network.rates(WINDOW_S)
        print(ceilings, rates)
        return in_force() and all(
            0.6 * ceiling < rates[name] < 1.05 * ceiling for name, ceiling in ceilings.items()
        )

    eventually(kept, 60)


def test_two_tenants_share_lend_give_way_and_outlive_the_server(testbed):
    network, interlock = testbed
    interlock.submit("high")
    network.send("high")
    assert kernel_ceilings(network.hosts["a1"], "eth0") == {DSCP: None}
    eventually(lambda: network.rates(WINDOW_S)["high"] > 0.6 * LINK_GBPS)

    interlock.submit("low")
    network.send("low")
    expect(network, **SHARED)

    network.pause("low")
    expect(network, high=LINK_GBPS - 0.05 * LOW)  # all but the idle job's floor
    assert interlock.server.job("low")["idle"]
    network.send("low")
    expect(network, **SHARED)

    network.set_link(LINK_GBPS / 2)
    interlock.report_link(LINK_GBPS / 2)
    expect(network, high=HIGH, low=LINK_GBPS / 2 - HIGH)
    assert interlock.server.job("low")["throttle"]["code"] == "brownout"
    assert interlock.server.job("high")["throttle"] is None

    interlock.server.stop()
    network.set_link(LINK_GBPS)
    expect(network, high=HIGH, low=LOW)

    interlock.agents["a1"].terminate()
    interlock.agents["a2"].kill()
    assert [interlock.agents[host].wait(30) for host in ("a1", "a2")] == [0, -9]
    assert (network.ceiling("high"), network.ceiling("low")) == (None, pytest.approx(LOW))
    interlock.clear("a2")
    for host in ("a1", "a2"):
        assert "htb" not in network.hosts[host].run("tc qdisc show")
