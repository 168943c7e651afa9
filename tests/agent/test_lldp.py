"""Neighbours: what lldpctl prints, when it is asked, and a real lldpd."""

import copy
import json
import os
import random
import signal
import socket

import pytest
from agent.rig import Rig, push

from interlock_agent.linux import lldp
from interlock_agent.linux.lldp import Lldp, choose
from interlock_agent.linux.lldpctl import Advert, Unreadable, parse
from interlock_agent.linux.wiring import Wiring
from support.lldp import Network
from support.namespaces import why_not
from support.server import eventually
from support.sysfs import write


def listing(**switches):
    """As `json0`, by interface."""
    entries = [
        {
            "name": interface,
            "age": "0 day, 00:00:02",
            "chassis": [
                {
                    "id": [{"type": "mac", "value": "02:00:00:00:00:01"}],
                    "name": [{"value": name}],
                    "capability": [{"type": "Bridge", "enabled": True}],
                }
            ],
            "port": [{"id": [{"type": "ifname", "value": "swp1"}], "descr": [{"value": "rack 1"}]}],
        }
        for interface, name in switches.items()
    ]
    return {"lldp": [{"interface": entries} if entries else {}]}


def test_reads_a_switchs_files(data):
    def neighbours(name):
        adverts = parse((data / "lldp" / f"sonic-{name}.json").read_bytes())
        return {advert.interface: advert.neighbour for advert in adverts}

    assert neighbours("lldpctl_mgmt_only") == {"eth0": ("switchad11", "535", "ge-0/0/15.0")}
    assert neighbours("interface_only") == {
        "Ethernet0": ("00:11:22:33:44:55", "Ethernet1", ""),
        "Ethernet100": ("switch13", "Ethernet26", ""),
    }
    many = neighbours("lldpctl")
    assert many["eth0"] == ("switch218ad08", "ge-0/0/17", "TPS report vending machine")
    assert len(many) == (data / "lldp" / "sonic-lldpctl.json").read_text().count('"rid"')


JUNK = [None, True, 7, "", "\ud800\0\x1b[2J\n", "é" * 5000, [], {}, [[]], {"id": {"id": 1}}]


def mutated(rng, node):
    if rng.random() < 0.04:
        return copy.deepcopy(rng.choice([*JUNK, [node], {"value": node}, {"eth0": node}]))
    if isinstance(node, list):
        return [mutated(rng, member) for member in node]
    if isinstance(node, dict):
        return {key: mutated(rng, value) for key, value in node.items() if rng.random() > 0.02}
    return node


@pytest.mark.parametrize("seed", range(5))
def test_any_output_is_refused_or_gives_short_printable_text(seed):
    rng, found = random.Random(seed), 0
    for _ in range(300):
        output = bytearray(json.dumps(mutated(rng, listing(eth0="a", eth1="b"))).encode())
        if rng.random() < 0.3:
            at = rng.randrange(len(output))
            output[at : at + rng.randrange(3)] = rng.randbytes(rng.randrange(3))
        try:
            neighbours = choose(parse(bytes(output)), "gpu01", ["02:00:00:00:10:00"])
        except Unreadable:
            continue
        found += len(neighbours)
        for text in (text for neighbour in neighbours.values() for text in neighbour):
            assert text.isprintable()
            assert len(text.encode()) <= 255
    assert found > 100


@pytest.mark.parametrize("output", [b"", b"[" * 100_000, b"{}", b"9" * 5000], ids=len)
def test_other_output_is_refused(output):
    with pytest.raises(Unreadable):
        parse(output)


def test_the_neighbour_is_the_newest_switch_and_never_the_host_or_its_firmware():
    def advert(interface, name, address="02:00:00:00:00:01", *, is_switch=False, age_s=5):
        return Advert(interface, name, address, "p", "", is_switch, age_s)

    adverts = [
        advert("moved", "new", is_switch=True, age_s=9),
        advert("moved", "old", is_switch=True, age_s=900),
        advert("moved", "another host", age_s=1),
        advert("firmware", "", "B8:CE:F6:00:00:12"),
        advert("looped", "GPU01.cluster.local", is_switch=True),
        advert("looped by its address", "alias", "b8:ce:f6:00:00:10", is_switch=True),
        advert("nameless", "", "b8:ce:f6:00:00:12", is_switch=True),
    ]
    chosen = choose(adverts, "gpu01", ["b8:ce:f6:00:00:10", "00:00:00:00:00:00", ""])
    assert {name: one.switch for name, one in chosen.items()} == {
        "moved": "new",
        "nameless": "b8:ce:f6:00:00:12",
    }


@pytest.fixture
def lldpctl(tmp_path, monkeypatch):
    """Sets what the tool prints, and returns the calls that it has had since the last time."""
    tool = tmp_path / "bin" / "lldpctl"
    write(tool, '#!/bin/sh\necho "$*" >>"$0.calls"\ncat "$0.out"\n')
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tool.parent}:{os.environ['PATH']}")
    monkeypatch.setattr("interlock_agent.linux.host._WAIT_FOR_ERRANDS_S", 30)

    def answer(document):
        calls = tool.with_suffix(".calls")
        made = calls.read_text().splitlines() if calls.exists() else []
        write(calls, "")
        write(tool.with_suffix(".out"), json.dumps(document))
        return made

    return answer


def heard(rig):
    return [(one.nic, one.switch, one.port_id) for one in rig.report().condition.neighbours]


def test_lldpd_is_asked_seldom_and_again_when_a_link_comes_up(sysfs, lldpctl, monkeypatch):
    sysfs.add("mlx5_bond_0", link_layer="Ethernet").add("mlx5_4")
    sysfs.set_interface("bond0", bonding__slaves="fab1 fab0")
    reader = Lldp(Wiring(sysfs.root))
    rig = Rig(sysfs, lldp=reader, netdevs={"mlx5_bond_0": "bond0", "mlx5_4": "ib0"})
    rig.push(push(nics=["mlx5_bond_0", "mlx5_4"]))
    monkeypatch.setattr(lldp, "EAGER_FOR_S", 0)
    lldpctl(listing(fab0="left", fab1="right", management="other", ib0="other"))
    both = [("mlx5_bond_0", "left", "swp1"), ("mlx5_bond_0", "right", "swp1")]
    assert heard(rig) == heard(rig) == both
    assert lldpctl(listing(fab1="wrong")) == ["-f json0"]

    monkeypatch.setattr(lldp, "EAGER_FOR_S", 1000)
    sysfs.set_interface("fab1", operstate="down", carrier_changes=1)
    assert heard(rig) == both[:1]
    sysfs.set_interface("fab1", operstate="up", carrier_changes=2)
    moved = [both[0], ("mlx5_bond_0", "wrong", "swp1")]
    assert heard(rig) == moved
    lldpctl("lldpd is not running")
    assert heard(rig) == moved
    assert len(lldpctl(listing())) == 1


@pytest.mark.parametrize(
    ("flags", "calls"),
    [
        ([], []),
        (["--lldp-socket", "/a/socket"], ["-f json0 -u /a/socket"]),
        (["--lldp-socket", "/a/socket", "--no-lldp"], []),
    ],
)
def test_with_another_sysfs_only_a_named_lldpd_is_asked(
    sysfs, lldpctl, fake_server, start_agent, flags, calls
):
    sysfs.set_interface("fab0", operstate="up")
    lldpctl(listing(fab0="leaf"))
    server = fake_server(push(nics=["fab0"]))
    start_agent(server.address, *flags)
    eventually(lambda: any(one.HasField("condition") for one in server.stream().bodies("report")))
    assert lldpctl(listing())[:1] == calls


def test_a_real_lldpd(monkeypatch, caplog):
    if reason := why_not("lldpd"):
        pytest.skip(reason)
    with Network() as network:
        names = "gpu01", "leaf1", "leaf2", socket.gethostname()
        host, first, second, itself = map(network.add, names)
        network.cable(host, "fab0", first, "swp1")
        network.cable(host, "fab1", itself, "loop")
        host.wait_for("swp1", "loop")
        assert {a.neighbour for a in parse(host.neighbours("json"))} == {
            a.neighbour for a in parse(host.neighbours("json0"))
        }

        rig = Rig(host, lldp=Lldp(Wiring(host.root), host.socket))
        rig.push(push(nics=["fab0", "fab1"]))
        assert eventually(lambda: heard(rig)) == [("fab0", "leaf1", "swp1")]

        network.move(first, "swp1", second, "swp2")
        eventually(lambda: heard(rig) == [("fab0", "leaf2", "swp2")])
        assert [link.downs for link in rig.report().links] == [1, 0]
        second.configure("ports", "swp2", "lldp", "portdescription", 'to\x1b[2J\x1f"gpu01"\n')
        eventually(
            lambda: rig.report().condition.neighbours[0].port_description == 'to [2J "gpu01"'
        )

        monkeypatch.setattr(lldp, "_TIMEOUT_S", 0.1)
        os.killpg(host.process.pid, signal.SIGSTOP)
        eventually(lambda: heard(rig) and "lldpd has not answered" in caplog.text)
        assert heard(rig) == [("fab0", "leaf2", "swp2")]
