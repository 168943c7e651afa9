import gzip
import json
import random
import re

import pytest

from interlock_topology.errors import InputError
from interlock_topology.formats import hostlist, native, slurm, text
from interlock_topology.formats.text import decode
from interlock_topology.topology import Topology
from support.fabrics import domains, racks, read, topology_of, with_hosts

SLURM = """\
SwitchName=s0 Nodes=n[01-02]
SwitchName=s1 Nodes=n03,n[04]
SwitchName=top Switches=s[0-1]
"""
CSV = "host,leaf,spine,core\nn1,l1,s1,c\nn2,l1,s1,c\nn3,l1,s2,c\nn4,l2,s2,c\n"
YAML = """\
version: 1
hosts:
  - &usual {name: no, gpus: 8, labels: {ssd: true}}
  - {<<: *usual, name: 010}
switches: [{name: leaf, tier: 1}]
links:
  - {a: no, a_port: 01, b: leaf, gbps: 1e2}
  - {a: leaf, b: 010, b_port: 01, gbps: 100}
"""


def dump(*cables):
    """ibnetdiscover's output for (switch, other end) pairs. An end with a space is an HCA."""
    ports = {}
    for ends in cables:
        numbers = [len(ports.setdefault(end, [])) + 1 for end in ends]
        ports[ends[0]].append((ends[1], numbers[1]))
        ports[ends[1]].append((ends[0], numbers[0]))
    ids = {name: f"{'H' if ' ' in name else 'S'}-{n:016x}" for n, name in enumerate(ports)}
    lines = ["#", "# Topology file: generated on a test", "#"]
    for name, peers in ports.items():
        kind = "Ca" if " " in name else "Switch"
        lines += ["", "vendid=0x2c9", f'{kind}\t40 "{ids[name]}"\t\t# "{name.partition("#")[0]}"']
        for port, (peer, at) in enumerate(peers, 1):
            lines.append(f'[{port}]\t"{ids[peer]}"[{at}]\t\t# "{peer}" lid 7 4xHDR')
    return "\n".join(lines) + "\n"


def hcas(hosts, *leaves):
    return [(leaf, f"{host} mlx5_{n}") for host in hosts.split() for n, leaf in enumerate(leaves)]


DUMP = dump(*hcas("n1 n2", "l1"), *hcas("n3 n4", "l2"), ("l1", "top"), ("l2", "top"))
JSON = json.dumps(racks(1, 1, nics=1), indent=1)


def written(source):
    return native.write_json(read(source).fabric)


@pytest.mark.parametrize("source", [SLURM, CSV, YAML, DUMP, JSON], ids=range(5))
@pytest.mark.parametrize(
    "save",
    [
        lambda source: gzip.compress(source.encode()),
        lambda source: source.encode("utf-8-sig"),
        lambda source: source.encode("utf-16"),
        lambda source: source.encode("utf-16-le"),
        lambda source: source.replace("\n", "\r\n"),
        lambda source: source.replace("\n", "\r"),
        lambda source: "\n\n" + source.replace("\n", "  \n\n").rstrip(),
    ],
)
def test_how_a_file_was_saved_makes_no_difference(source, save):
    assert written(save(source)) == written(source)


@pytest.mark.parametrize(
    "source",
    [
        *(CSV.replace(",", separator) for separator in (";", "\t", "|", " , ", "   ")),
        "Hosts of the cluster, by switch\n\n" + CSV,
        "sep=;\n" + CSV.replace(",", ";"),
        CSV.replace("host,leaf,spine,core", "Host Name,LEAF SWITCH,Spine_Switch,Core"),
        CSV.replace("host,leaf,spine,core", "node,tier1,tier2,tier3"),
        CSV.replace("\n", ",,\n,,,,,\n"),
        CSV.replace("n2,l1,s1", "n2,L1,S1"),
        CSV.replace("n3", "# the second zone\nhost,leaf,spine,core\nn3"),
        CSV + "n1,l1,s1,c\n",
        CSV.replace("n1,l1,s1,c\nn2", "n[1-2]"),
        re.sub(r"\w+", r'"\g<0>"', CSV),
        "core,spine,host,leaf\nc,s1,n1,l1\nc,s1,n2,l1\nc,s2,n3,l1\nc,s2,n4,l2\n",
    ],
)
def test_a_table_as_people_type_it(source):
    assert written(source) == written(CSV)


@pytest.mark.parametrize(
    "source",
    [
        SLURM.replace("SwitchName", "switchname").replace("Nodes", "NODES"),
        SLURM.replace(" Nodes=n[01-02]", ' \\\n    Nodes = "n[01-02]" LinkSpeed=9 # a=b'),
        SLURM.replace("n03,n[04]", "n03, n04,n03"),
        "Our topology\n" + SLURM,
    ],
)
def test_a_slurm_file_as_people_type_it(source):
    assert written(source) == written(SLURM)


def test_a_switch_in_a_table_is_its_whole_path():
    assert domains(read(CSV)) == [3, 2, 1]


def test_columns_that_are_not_tiers():
    reading = read(
        "name,ip,tor,gpus,GPU type,Owner\nn1,10.0.0.1,t,4,H100,Zoë\nn2,,t,,,\n".encode("cp1252")
    )
    first, second = reading.fabric.hosts
    assert (first.gpus, first.gpu_type, second.gpus) == (4, "H100", 8)
    assert first.labels == {"ip": "10.0.0.1", "Owner": "Zoë"}


def test_unknown_headings_are_ordered_by_their_variety_or_by_the_flag():
    source = "host,up,down\nn1,x,p\nn2,x,q\nn3,x,q\n"
    assert domains(read(source)) == [2, 1]
    assert domains(read(source, tiers=("UP", "down"))) == [2, 2]


def test_what_a_file_does_not_say_is_reported_with_its_flag():
    reading = read(SLURM, gpus_per_host=4, nic_gbps=200, oversubscription=(4,), min_nics=2)
    assert list(map(str, reading.assumed)) == [
        "4 GPUs a host (from --gpus-per-host)",
        "one NIC a GPU (set with --nics-per-host)",
        "200 Gbit/s a NIC (from --nic-gbps)",
        "oversubscription of 4:1 at tier 1 (from --oversubscription)",
    ]
    assert reading.warnings == ("--min-nics has no effect on this file",)
    assert Topology(reading.fabric).nominal_gbps.tolist() == [800] * 4 + [400] * 2


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (SLURM + "SwitchName=top2 Switches=s[0-1]", [2, 1]),
        (SLURM.rpartition("SwitchName")[0], [2]),
        (SLURM + "SwitchName=s2 Nodes=n05\nSwitchName=root Switches=top,s2", [3, 2, 1]),
        (SLURM.replace("s[0-1]", "s[0-2]") + "SwitchName=s2 Nodes=n[01-02]", [2, 1]),
        (SLURM.replace("top", "n01"), [2, 1]),
        ("BlockName=root Nodes=n[1-2]\nBlockName=b Nodes=n3\nBlockName=e\nBlockSizes=2,4", [2, 1]),
    ],
)
def test_legal_slurm_forms(source, expected):
    assert domains(read(source)) == expected


def test_yaml_keeps_the_spelling_of_names():
    fabric = read(YAML).fabric
    assert [(host.name, host.labels) for host in fabric.hosts] == [
        ("no", {"ssd": "true"}),
        ("010", {"ssd": "true"}),
    ]
    assert fabric.links.ids == ("no:01--leaf", "010:01--leaf")
    assert written(native.write_yaml(fabric)) == written(YAML)


def test_hcas_of_one_host_on_different_leaves_are_one_host_with_two_links():
    cables = [
        ("l1", "node1 mlx5_0"),
        ("l2", "NODE1.cluster.local mlx5_1"),
        ("l1", "s"),
        ("l2", "s"),
    ]
    topology = Topology(read(dump(*cables)).fabric)
    assert [host.name for host in topology.hosts] == ["node1"]
    assert topology.nics.names == ("mlx5_0", "mlx5_1")


def test_service_hosts_aggregation_nodes_and_nameless_hcas_get_no_gpus():
    source = dump(
        *hcas("n1 n2", *["l1"] * 8),
        *hcas("half", *["l1"] * 4),
        *hcas("nfs1 nfs2 nfs3 nfs4", *["l1"] * 3),
        ("l1", "Mellanox Technologies Aggregation Node"),
        ("l1", "MT4129 ConnectX7   Mellanox Technologies"),
    )
    reading = read(source)
    assert [host.name for host in reading.fabric.hosts if host.gpus] == ["half", "n1", "n2"]
    assert reading.warnings[0].startswith("no host name on 1 HCA")
    assert sum(host.gpus > 0 for host in read(source, min_nics=8).fabric.hosts) == 2


def test_where_no_hca_has_a_name_each_is_a_host_named_by_its_guid():
    reading = read(dump(("l1", "localhost HCA-1#1"), ("l1", "localhost HCA-1#2")))
    assert [host.name for host in reading.fabric.hosts] == [f"0x{n:016x}" for n in (1, 2)]


def test_a_switch_can_be_known_again_when_its_namesake_has_gone():
    first = ("MF0;leaf:MQM8700/U1#1", "n1 mlx5_0")
    both, one = read(dump(first, ("leaf#2", "n2 mlx5_0"))), read(dump(first))
    guid = f"0x{0:016x}"
    assert both.guids[guid] == one.guids["leaf"] == (guid, "leaf")
    cabled = [read(source).cabled for source in (DUMP, JSON, YAML, SLURM, CSV)]
    assert cabled == [True, True, True, False, False]


def test_tiers_survive_a_service_leaf_and_a_host_on_a_spine():
    racks_ = [*hcas("n1 n2 n3", *["l1"] * 4), *hcas("n4 n5 n6", *["l2"] * 4)]
    uplinks = [(leaf, spine) for leaf in ("l1", "l2", "service") for spine in ("s1", "s2")]
    reading = read(dump(*racks_, *uplinks, ("service", "login mlx5_0"), ("s1", "n1 mlx5_9")))
    tiers = {switch.name: switch.tier for switch in reading.fabric.switches}
    assert tiers == {"l1": 1, "l2": 1, "service": 1, "s1": 2, "s2": 2}
    assert domains(reading) == [2, 1]


def changed(section, index, **fields):
    document = json.loads(JSON)
    document[section][index] |= fields
    return json.dumps(document)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("", "the file is empty"),
        ("Dear operator,\nhello", "not a format that Interlock reads"),
        (b"\x7fELF\0\0\0", "not a text file"),
        (b"PK\x03\x04...", "save it as CSV"),
        (gzip.compress(CSV.encode(), mtime=0)[:-9], "cut short"),
        (JSON[:200], "line 20, column 4: not valid JSON"),
        (JSON.replace('"version": 1', '"version": 2, "new": 1'), "reads version 1, not '2'"),
        (JSON.replace('"gpus": 8', '"gpus": 8, "gpus": 4'), "'gpus' is given twice"),
        (JSON.replace('"tier"', '"teir"'), "switches[0].teir: unknown field"),
        (JSON.replace('"version": 1', '"version": 1, "usable_fraction": 0'), "usable_fraction"),
        (JSON.replace('"gpus": 8', '"gpus": 0'), "no host with GPUs"),
        (changed("hosts", 1, name="a1"), "hosts[1]: the name 'a1' is used twice"),
        (changed("hosts", 0, name="a\x1b[2J"), r"hosts[0]: the name 'a\x1b[2J' has a character"),
        (changed("hosts", 0, gpus=True), "hosts[0].gpus: expected a number"),
        (changed("hosts", 0, gpus=10**30), "hosts[0]"),
        (changed("switches", 0, tier=0), "switches[0]: tier must be from 1 to 16"),
        (changed("links", 1, b="nowhere"), "links[1]: b is 'nowhere', which is neither"),
        (changed("links", 1, a_port=None), "links[1]: a_port is missing"),
        (changed("links", 1, b="b1", b_port="x"), "both hosts"),
        (changed("links", 1, gbps=0), "links[1]: gbps must be positive"),
        (changed("links", 1, gbps=float("nan")), "links[1].gbps"),
        (changed("links", 1, id="leaf-a-spine"), "links[1]: the link id 'leaf-a-spine' is used"),
        ('{"hosts": ' + "[" * 100_000, "deeper than the limit of 32"),
        ("hosts: " + "[" * 100_000, "nesting"),
        ("hosts: " + "[" * 40 + "]" * 40, "line 1: the nesting is deeper"),
        (YAML.replace("  - {a: no", " - ] {a: no"), "line 7: not valid YAML"),
        (
            "hosts: &a0 [x]\n" + "".join(f"k{n}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)),
            "aliases expand",
        ),
        (SLURM.replace("s[0-1]", "s[0-2]"), "line 3: switch 'top' names the child 's2'"),
        (SLURM + "SwitchName=s0 Nodes=x", "line 4: 's0' is already on line 1"),
        (SLURM + "SwitchName=x Nodes=y Switches=s0", "line 4: switch 'x' has both"),
        (SLURM + "SwitchName=x Node=y", "line 4: unknown setting 'node'"),
        (SLURM + "SwitchName=x Switches=x", "line 4: not a tree"),
        (SLURM + "BlockName=x Nodes=y", "line 4: a file has either switches or blocks"),
        (SLURM + "Include more.conf", "line 4: Include is not followed"),
        (
            "SwitchName=s Nodes=n[0-99999999999]",
            "line 1: 'n[0-99999999999]' expands past the limit",
        ),
        ("SwitchName=s Nodes=r[0-999]n[0-999]", "expands past the limit of 262,144"),
        ("SwitchName=s Nodes=n[1-3", "line 1: the brackets"),
        ("SwitchName=s Nodes=n[3-1]", "runs backwards"),
        ("BlockName=a Nodes=n1\nBlockName=b Nodes=n1", "line 2: 'n1' is already in the block on"),
        (CSV + "n5,,s1,c", "line 6: the column 'leaf' has no value"),
        (CSV + "n1,l2,s1,c", "line 6: 'n1' differs from line 2"),
        (CSV + "n5,l1,s1,c,x", "line 6: 5 cells, but the header has 4"),
        ("host,leaf,gpus\nn1,l1,many", "line 2: gpus: 'many' is not a number"),
        ("host,leaf\nn[0-99999999999],l", "line 2: 'n[0-99999999999]' expands past"),
        ("job_id,name,user,gpus\n1,a,x,8\n2,b,x,8", "no two rows share a 'job_id'"),
        ("host,leaf\n", "no hosts below the header on line 1"),
        (DUMP[: DUMP.rindex("Switch")], "has no record; is the dump cut short?"),
        (DUMP[:-40], "cannot read the port line"),
        (DUMP + DUMP, "is already on line 6"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_a_wrong_file_is_refused_with_its_place_and_cause(source, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(source)


def test_a_file_that_unpacks_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(text, "MAX_FILE_BYTES", 10_000)
    with pytest.raises(InputError, match="once unpacked"):
        decode(gzip.compress(b" " * 10_001))


def test_host_lists():
    assert hostlist.expand("t[0-1,9-10],r[1-2]n[08-09]x,z") == [
        *("t0", "t1", "t9", "t10", "r1n08x", "r1n09x", "r2n08x", "r2n09x", "z")
    ]
    assert hostlist.compress(["n08", "n09", "n10", "n3", "login", "m1"]) == "n[08-10,3],login,m1"
    rng = random.Random(0)
    for _ in range(300):
        names = [
            f"{rng.choice(['a', 'b-', ''])}{rng.randint(7, 12):0{rng.randint(1, 3)}}"
            for _ in range(9)
        ]
        assert hostlist.expand(hostlist.compress(names)) == names


def test_an_export_gives_every_child_a_line_and_a_name_that_slurm_takes():
    source = json.dumps(racks(2, 1)).replace("leaf-a", "leaf [1]").replace("leaf-b", "leaf (1)")
    topology = Topology(read(source).fabric)
    assert slurm.write_tree(topology) == (
        "SwitchName=leaf__1_ Nodes=a[1-2]\n"
        "SwitchName=leaf__1__2 Nodes=b1\n"
        "SwitchName=spine Switches=leaf__1_,leaf__1__2\n"
    )
    assert domains(read(slurm.write_blocks(topology))) == [2, 1]


def test_a_host_that_slurm_could_not_name_stops_the_export():
    document = racks(1) | {"links": []}
    with pytest.raises(InputError, match="'a,b' cannot be written"):
        slurm.write_tree(topology_of(with_hosts(document, "a1", name="a,b")))
