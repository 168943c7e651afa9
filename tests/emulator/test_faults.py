"""What the agent makes of each of a script's faults."""

import asyncio
from types import SimpleNamespace

import pytest
from agent.rig import push, watchlist

from interlock_agent.dialling import Dialler
from interlock_agent.node import Node
from interlock_emulator import faults, script
from interlock_emulator.fleet import Emulator
from interlock_emulator.nics import EmulatedEnforcer

WATCHES = watchlist(
    cnps=("np_cnp_sent", 1000, 10), storm=("pauses_sent", 1000, 10), paused=("paused_s", 5, 10)
)


class Fleet:
    """Nodes without streams, on a clock that the test moves. a and b share a job."""

    def __init__(self, folder):
        self.now = 0
        dialler = Dialler("127.0.0.1:1", folder, no_auth=True)
        self.emulator = Emulator(dialler, {name: {"n0": 100} for name in "abc"})
        self.nodes = {}
        for name, host in self.emulator.hosts.items():
            enforcer = EmulatedEnforcer(host.nics, lambda *_: None)
            node = self.nodes[name] = Node(host, enforcer, clock=lambda: self.now)
            desired = push(1, {} if name == "c" else {3: None}, ["n0"], watchlist=WATCHES)
            node.step(node.first_orders.after(desired, 0), {})

    def after(self, text):
        """Each host's condition, ten seconds later."""
        asyncio.run(script.play(script.parse(text, self.emulator)))
        self.now += 10
        reviews = {name: node.review(*node.survey(node.ports)) for name, node in self.nodes.items()}
        return {name: report.condition for name, (_, report) in reviews.items()}

    def symptoms(self, text):
        conditions = self.after(text).items()
        return [(host, s.name, s.device) for host, one in conditions for s in one.symptoms]


@pytest.fixture
def fleet(tmp_path, monkeypatch):
    fleet = Fleet(tmp_path)
    monkeypatch.setattr(faults, "time", SimpleNamespace(monotonic=lambda: fleet.now))
    return fleet


@pytest.mark.parametrize(
    ("fault", "repair", "symptoms"),
    [
        ("rate a n0 np_cnp_sent 101", "rate a n0 np_cnp_sent 99", [("a", "cnps", "n0")]),
        ("errors c n0 np_cnp_sent 1001", "", [("c", "cnps", "n0")]),
        ("pcie b n0 32 x8", "pcie b n0 16 16", [("b", "pcie_downgrade", "n0")]),
        ("hot c 3", "COOL c 3", [("c", "gpu_throttled", "GPU 3")]),
        ("storm a n0 on", "storm a n0 Off", [("a", "storm", "n0"), ("b", "paused", "n0")]),
    ],
)
def test_a_fault_comes_and_goes(fleet, fault, repair, symptoms):
    assert fleet.symptoms(fault) == symptoms
    assert fleet.symptoms(repair) == []


def test_flaps_and_cables(fleet):
    [neighbour] = fleet.after("flap a n0 3 0\ncable a n0 leaf9 swp7")["a"].neighbours
    assert (neighbour.nic, neighbour.switch, neighbour.port_id) == ("n0", "leaf9", "swp7")
    assert fleet.nodes["a"].status.downs == {"n0": 3}


def test_a_device_that_hangs_makes_no_call_until_it_is_freed(fleet):
    async def scenario():
        await script.play(script.parse("hang a", fleet.emulator))
        device = fleet.emulator.hosts["a"].device
        call = asyncio.create_task(device.call(lambda: "made"))
        await asyncio.sleep(0)
        assert not call.done()
        device.free()
        return await call

    assert asyncio.run(scenario()) == "made"
