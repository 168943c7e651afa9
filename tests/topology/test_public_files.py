"""Real clusters' files, against the counts that were published with them."""

import csv
import json
import re
from collections import Counter

import numpy as np
import pytest

from interlock_topology.formats import read_fabric
from interlock_topology.topology import Topology
from support.fabrics import read

REFUSED = {
    "slurm/azure-sharp-guids.conf": "line 47: not a tree",
    "ibnetdiscover/ports-report-excerpt.txt": "line 6: port 1 of the peer 'ib-i1l2s01' has no line",
}
# A file in which one of these is not 0 is refused.
ALWAYS_ZERO = {"undefined_children": 0, "undefined_peers": 0}


def show(cli, path):
    return json.loads(cli("fabric", "show", path, "--json").stdout)


def spelled(value):
    if isinstance(value, dict):
        return {f"{key}:{count}" for key, count in value.items()} or {"-"}
    return set(map(str, value if isinstance(value, list) else [value]))


def test_selene(cli, data):
    shown = show(cli, data / "ibnetdiscover/selene-compute.txt.gz")
    assert (shown["hosts"], shown["gpus"], shown["domains"]) == (458, 3664, [25, 4, 1])
    assert (shown["switches"], shown["links"]) == (666, 12852)
    assert any("11 service hosts" in assumed for assumed in shown["assumed"])


def test_selene_has_a_cut_for_each_rail_and_its_missing_uplinks_count(data):
    topology = Topology(read_fabric(data / "ibnetdiscover/selene-compute.txt.gz").fabric)
    assert sorted(np.diff(topology.domain_start[2])) == [69, 122, 132, 135]
    rack_cuts = topology.nominal_gbps[topology.cuts.level == 1]
    assert Counter(rack_cuts.tolist()) == {20 * 200: 187, 19 * 200: 13}
    # Two spines also have a service leaf, whose links lead to no GPU.
    assert topology.nominal_gbps[topology.cuts.level == 2].max() == 140 * 200


def test_lingjun(cli, data):
    shown = show(cli, data / "traces/lingjun-2023/topo.csv")
    assert (shown["hosts"], shown["domains"]) == (847, [119, 3, 1])


@pytest.fixture
def expected(data):
    with (data / "EXPECTED.tsv").open() as file:
        rows = csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
        return {row["file"]: row["facts"] for row in rows}


def test_the_trimmed_ports_report_gives_its_counts_once_its_lost_line_is_back(data, expected):
    name = "ibnetdiscover/ports-report-excerpt.txt"
    source = (data / name).read_text()
    ends = re.search(r"(SW.*) (4x EDR) - (SW.*) \( (.*) - (.*) \)", source)
    found = read(source + ends.expand(r"\3 \2 - \1 ( \5 - \4 )")).found
    assert set(expected[name].split()) <= {f"{key}={value}" for key, value in found.items()}


def test_every_file_gives_its_published_counts_or_a_clear_refusal(cli, data, expected):
    paths = [*(data / "slurm").iterdir(), *(data / "ibnetdiscover").iterdir()]
    assert len(paths) >= 13
    for path in paths:
        name = str(path.relative_to(data))
        if name in REFUSED:
            assert REFUSED[name] in cli("fabric", "show", path, status=1).stderr
            continue
        shown = show(cli, path)
        found = shown["found"] | ALWAYS_ZERO | {"kind": shown["format"].removeprefix("slurm-")}
        facts = dict(fact.split("=") for fact in expected[name].split())
        assert {key: spelled(found[key]) for key in facts} == {
            key: set(value.split(",")) for key, value in facts.items()
        }, name


@pytest.mark.parametrize("suffix", ["json", "yaml", "json.gz", "conf"])
@pytest.mark.parametrize(
    "name",
    [
        "ibnetdiscover/selene-compute.txt.gz",
        "ibnetdiscover/voltaire-2007.txt",
        "slurm/azure-block.conf",
        "traces/lingjun-2023/topo.csv",
    ],
)
def test_a_converted_file_has_the_same_hosts_in_the_same_domains(cli, data, tmp_path, name, suffix):
    cli("fabric", "convert", data / name, "-o", converted := tmp_path / f"fabric.{suffix}")
    before, after = (Topology(read_fabric(path).fabric) for path in (data / name, converted))
    assert [host.name for host in after.hosts] == [host.name for host in before.hosts]
    assert np.array_equal(after.domain_of, before.domain_of)
    if suffix != "conf":
        assert after.fabric.links.ids == before.fabric.links.ids
        assert np.array_equal(after.nominal_gbps, before.nominal_gbps)
