"""The ports report and iblinkinfo, in spellings and states that the simulator does not give."""

import re

import pytest

from interlock_topology.errors import InputError
from interlock_topology.generate import Clos, generate
from support import listings
from support.fabrics import cabling, read

FABRIC = generate(Clos((2, 2), gpus_per_host=2, nics_per_host=2))
DUMP, PORTS, HEADED, LINES = (scan(FABRIC) for scan in listings.SCANS.values())
OLD = """\
Switch 0x0008f10400411f56 ISR9024 Voltaire:
           6    1[  ] ==( 4X 5.0 Gbps Active/  LinkUp)==>      11    1[  ] "n1 HCA-1" ( )
    6    2[ 7]  ==( 4X 2.5 Gbps Active /   LinkUp)==>  12 2[  ] "n2 HCA-1" ( Could be 5.0 Gbps)
           6    3[  ] ==( 4X 2.5 Gbps   Down/ Polling)==>             [  ] "" ( )
           6    4[  ] ==( 4X 10.0 Gbps (FDR10)   Init/  LinkUp)==>  0    1[  ] "n3 HCA-1" ( )
           6    5[  ] ==( 4X 212.5 Gbps  Armed/  LinkUp)==>    14    1[  ] "n4 mlx5_0" ( )
           6    6[  ] ==( 4X 25.78125 Gbps Active/  LinkUp)==>     "Port not available"
           6    7[  ] ==( 4X undefined (7) Active/  LinkUp)==> 15    1[  ] "n5 mlx5_0" ( )
"""


def rates(source, **assumptions):
    return cabling(read(source, **assumptions).fabric)[2]


@pytest.mark.parametrize("source", [PORTS, HEADED, LINES], ids=range(3))
def test_every_form_gives_the_dump_s_fabric(source):
    pasted = f"[root@ufm ~]# scan\nibwarn: [7] _do_madrpc: recv failed\n{source}[root@ufm ~]# "
    coloured = source.replace("gpu01", "\x1b[01;31m\x1b[Kgpu01\x1b[m")
    for reading in map(read, (source, pasted, coloured, re.sub(" +", "\t", source, count=3))):
        assert cabling(reading.fabric) == cabling(read(DUMP).fabric)
        assert (reading.cabled, reading.guids, reading.warnings) == (True, read(DUMP).guids, ())


def test_an_old_iblinkinfo_lists_only_switches():
    assert {link.split("--")[0]: gbps for link, gbps in rates(OLD, nic_gbps=7).items()} == {
        "n1:HCA-1": 20,
        "n2:HCA-1:2": 10,
        "n3:HCA-1": 40,
        "n4:mlx5_0": 800,
        "n5:mlx5_0": 7,
    }
    assert read(OLD).warnings == (
        "ports whose peer did not answer are taken as down, on lines 7",
        "the report lists only switches, so it cannot show that it is whole",
    )


def test_a_link_that_fell_during_the_scan_is_down():
    fallen = LINES.replace("( 4X        106.25 Gbps Active/  LinkUp)", "(  Down/ Polling)", 1)
    assert len(rates(fallen)) == len(FABRIC.links) - 1


def test_where_the_ends_disagree_the_slower_counts():
    assert sorted(rates(PORTS.replace("4x NDR", "1x NDR", 1)).values())[:2] == [100, 400]


def test_a_peer_that_only_its_guid_could_tell_is_not_guessed():
    source = re.sub(r" +\d+( +\d+\[)", r" 0\1", re.sub(r"leaf\d-r\d", "leaf", HEADED))
    source = re.sub(r"gpu\d+ mlx5_\d", "ConnectX-7 Mellanox Technologies", source)
    with pytest.raises(InputError, match="give the output of iblinkinfo --line"):
        read(source)


def without_last_line(source):
    return source[: source.rstrip().rindex("\n") + 1]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (PORTS[:-9], "line 32: cannot read the port line"),
        (HEADED[:-3], "cannot read the port line"),
        (without_last_line(PORTS), "port 1 of the peer 'gpu01 mlx5_0' has no line; is the report"),
        (without_last_line(without_last_line(PORTS)), "stop at 2, and not at 1; is the report cut"),
        (without_last_line(HEADED), "port 1 of the peer 'gpu01 mlx5_0' has no line"),
        (without_last_line(LINES), "port 1 of the peer 'gpu01 mlx5_0' has no line"),
        (without_last_line(DUMP), "the last record, of 'H-0000000001000000', lacks this cable"),
        (DUMP[:-3], "the port line ends early"),
        (HEADED.partition("\n")[2], "line 1: this port is below no Switch or CA heading"),
        (OLD + '6 8[  ] ==( 4X 5.0 Gbps Active/LinkUp)==> 9 24[  ] "top" ( )', "'top' has no line"),
        (DUMP.replace("spine1", "9" * 5000), "the description is far too long"),
        (PORTS + PORTS, "line 33: this port is already on line 1"),
        (HEADED + HEADED, "this port is already on line 2"),
        (PORTS.replace("'gpu01 ", "'gpu09 ", 1), "line 27 gives 0x0000000001000001 to another"),
        (LINES.replace("spine1", "spine2", 1), "line 2: line 1 gives 0x0000000000000008 to"),
        (re.sub(r"(- SW +\d+ +)4", r"\g<1>3", PORTS, count=1), "gives the peer another cable"),
        (re.sub(r" - .*\( ('.*?').*", r"   \1", PORTS, count=1), "line 1 gives the peer no cable"),
    ],
    ids=lambda value: repr(value[-30:]),
)
def test_a_cut_or_contradictory_report_is_refused(source, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(source)
