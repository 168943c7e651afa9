import os
import re
import subprocess

import pytest

from interlock_admission.lanes import DEFAULT_LANE, Lane
from interlock_brownout.opensm import opensm_settings
from interlock_topology.errors import InputError
from support.namespaces import Namespace, why_not
from support.server import eventually

NETWORK = """\
Switch 2 "leaf"
[1] "a mlx5_0"[1]
[2] "b mlx5_0"[1]

Hca 1 "a mlx5_0"
[1] "leaf"[1]

Hca 1 "b mlx5_0"
[1] "leaf"[2]
"""


def lanes(*levels_and_weights):
    return [
        Lane(index, dscp=index, priority=0, service_level=level, weight=weight)
        for index, (level, weight) in enumerate(levels_and_weights)
    ]


def parsed(text):
    return dict(line.split() for line in text.splitlines() if not line.startswith("#"))


def test_the_default_lane_is_one_virtual_lane_for_everything():
    settings = parsed(opensm_settings([DEFAULT_LANE], data_vls=1))
    assert settings["qos_ca_sl2vl"] == settings["qos_swe_sl2vl"] == ",".join("0" * 16)
    assert settings["qos_ca_vlarb_low"] == "0:255"


def test_the_lightest_lane_is_not_rounded_to_nothing():
    settings = parsed(opensm_settings(lanes((1, 255), (2, 1))))
    assert settings["qos_swe_vlarb_low"] == "0:1,1:255,2:1"


def test_a_lane_on_service_level_0_saves_a_virtual_lane():
    settings = parsed(opensm_settings(lanes((5, 1), (0, 3)), data_vls=2))
    assert settings["qos_swe_vlarb_low"] == "0:255,1:85"
    with pytest.raises(InputError, match=r"need 3 virtual lanes.* the fabric has 2"):
        opensm_settings(lanes((5, 1), (1, 3)), data_vls=2)


@pytest.mark.parametrize(
    ("table", "data_vls", "message"),
    [
        (lanes((1, 1)), 3, "1, 2, 4, 8 or 15 data virtual lanes, not 3"),
        (lanes((1, 1), (1, 2)), 8, "lanes 0 and 1 both have service level 1"),
        (lanes((16, 1)), 8, "service level from 0 to 15"),
        (lanes((1, 0)), 8, "weight from 1 to 255"),
    ],
)
def test_what_opensm_would_silently_mangle_is_refused(table, data_vls, message):
    with pytest.raises(InputError, match=message):
        opensm_settings(table, data_vls)


@pytest.fixture
def subnet(tmp_path):
    """Runs a command on a simulated subnet. ibsim's sockets belong to its network namespace."""
    if reason := why_not("ibsim", "ibsim-run", "opensm", "smpquery"):
        pytest.skip(reason)
    (tmp_path / "network").write_text(NETWORK)
    env = os.environ | {"OSM_TMP_DIR": str(tmp_path), "OSM_CACHE_DIR": str(tmp_path)}
    with Namespace() as namespace:
        namespace.start("ibsim", "-s", "-n", "network", cwd=tmp_path, stdout=subprocess.DEVNULL)
        eventually(lambda: "@sim:ctl" in namespace.run("cat /proc/net/unix"))
        yield lambda command: namespace.run(f"ibsim-run {command}", cwd=tmp_path, env=env)


def test_the_real_opensm_programs_switches_and_hosts(subnet, tmp_path):
    (tmp_path / "opensm.conf").write_text(opensm_settings(lanes((3, 3), (1, 1), (15, 2))))
    subnet("opensm --once --config opensm.conf --log_file opensm.log")

    def numbers(row):
        return [int(cell, 0) for cell in row.split("|")[1:-1]]

    for port in ("0 1", "0 2", "0,1 1", "0,2 1"):  # by route: the switch's ports, then the hosts'
        maps = re.findall(r"ports: .*", subnet(f"smpquery --Direct sl2vl {port}"))
        assert {tuple(numbers(row)) for row in maps} == {(0, 1, 0, 2, *[0] * 11, 3)}
        tables = subnet(f"smpquery --Direct vlarb {port}")
        low_vls, low, _, high = map(numbers, re.findall(r"^(?:VL|WEIGHT) *:.*", tables, re.M))
        assert [entry for entry in zip(low_vls, low, strict=True) if entry[1]] == [
            (0, 85),
            (1, 85),
            (2, 255),
            (3, 170),
        ]
        assert not any(high)
