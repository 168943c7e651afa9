"""The real ibnetdiscover and iblinkinfo, on a simulated subnet."""

import json
import subprocess
from contextlib import suppress

import pytest

from interlock_topology.errors import InputError
from support import ibsim
from support.fabrics import cabling, read

TOOLS = ("ibnetdiscover", "ibnetdiscover -p", "iblinkinfo", "iblinkinfo -l", "iblinkinfo -l -p")
UPLINK, HOST_LINK = "leaf1:10--spine1:1", "gpu3:mlx5_0--leaf2:1"


def lab():
    """Mixed rates, parallel links, a loop, an HCA with two ports, and a service host."""
    cables = [
        *((f"gpu{n}", f"mlx5_{i}", "leaf1", 2 * n + i - 1, 400) for n in (1, 2) for i in (0, 1)),
        *(("gpu3", "mlx5_0", "leaf2", 1, 200), ("gpu3", "mlx5_1", "leaf2", 2, 25)),
        *(("gpu4", "mlx4_0", "leaf2", 3, 56), ("gpu4", "mlx4_0:2", "leaf2", 4, 40)),
        *(("gpu1", "mlx5_2", "leaf1", 5, 2.5), ("nfs", "mlx5_0", "leaf2", 5, 20)),
        *(("gpu2", "mlx5_2", "leaf1", 6, 10), ("leaf2", 20, "leaf2", 21, 100)),
        *(("leaf1", 10, "spine1", 1, 400), ("leaf1", 11, "spine1", 2, 400)),
        *(("leaf1", 12, "spine 2", 1, 600), ("leaf2", 10, "spine1", 3, 100)),
        ("leaf2", 11, "spine 2", 2, 50),
    ]
    tiers = {"leaf1": 1, "leaf2": 1, "spine1": 2, "spine 2": 2}
    hosts = {"gpu1": 8, "gpu2": 8, "gpu3": 8, "gpu4": 8, "nfs": 0}
    return {
        "version": 1,
        "hosts": [{"name": name, "gpus": gpus} for name, gpus in hosts.items()],
        "switches": [{"name": name, "tier": tiers[name]} for name in sorted(tiers)],
        "links": [
            dict(zip(("a", "a_port", "b", "b_port", "gbps"), c, strict=True)) for c in cables
        ],
    }


@pytest.fixture
def simulate(tmp_path):
    if reason := ibsim.why_not():
        pytest.skip(reason)
    return lambda fabric, **options: ibsim.Subnet(fabric, tmp_path, **options)


def rates_by_every_tool(subnet, tools=TOOLS):
    first, *others = (read(subnet.run(tool)) for tool in tools)
    for other in others:
        assert (cabling(other.fabric), other.guids) == (cabling(first.fabric), first.guids)
    return cabling(first.fabric)[2]


def test_every_tool_gives_the_subnet_as_links_go_and_come(simulate):
    fabric = read(json.dumps(lab())).fabric
    hosts, switches, rates = cabling(fabric)
    with simulate(fabric) as subnet:
        printed = subprocess.check_output([*subnet.prefix, "ibnetdiscover"])
        found = cabling(read(printed).fabric)
        assert (found[0], set(found[1])) == (hosts, set(switches))
        assert rates_by_every_tool(subnet) == rates
        assert rates_by_every_tool(subnet, ["iblinkinfo --switches-only", *TOOLS[:1]]) == rates

        subnet.unlink(UPLINK)
        subnet.unlink(HOST_LINK)
        assert rates_by_every_tool(subnet).keys() == rates.keys() - {UPLINK, HOST_LINK}

        subnet.relink(UPLINK)
        subnet.relink(HOST_LINK)
        assert subnet.run("iblinkinfo").count("Initialize") == 4
        assert rates_by_every_tool(subnet) == rates


def test_before_any_lid_is_given_out(simulate):
    fabric = read(json.dumps(lab())).fabric
    with simulate(fabric, swept=False) as subnet:
        assert rates_by_every_tool(subnet) == cabling(fabric)[2]


def test_switches_that_share_a_description_go_by_their_guids(simulate):
    source = json.dumps(lab()).replace("spine1", "Quantum#1").replace("spine 2", "Quantum#2")
    with simulate(read(source).fabric) as subnet:
        assert sum("--0x" in link for link in rates_by_every_tool(subnet)) == 5


def test_the_real_output_never_passes_for_whole_once_it_is_cut(simulate):
    with simulate(read(json.dumps(lab())).fabric) as subnet:
        outputs = {tool: subnet.run(tool).rstrip() for tool in TOOLS[:4]}
    for tool, printed in outputs.items():
        line_ends = [index + 1 for index, character in enumerate(printed) if character == "\n"]
        for length in [*line_ends, *range(0, len(printed), 97), *range(-80, 0, 3)]:
            with suppress(InputError):
                part = read(printed[:length])
                # One leaf and its hosts, cut before the uplinks, is also a whole small subnet.
                assert (tool.split()[0], len(part.fabric.switches)) == ("iblinkinfo", 1)
                assert "may be cut short" in part.warnings[0]
