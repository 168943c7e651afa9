"""Real clusters' files give the figures of EXPECTED.tsv, and their pairwise logs a verdict."""

import json
from collections import Counter
from dataclasses import replace
from statistics import fmean

import pytest

from interlock_diagnosis.nccl_xml import parse_machine
from interlock_diagnosis.preflight.folder import read_folder
from interlock_diagnosis.preflight.grading import Standard
from interlock_diagnosis.preflight.layout import Layout
from interlock_diagnosis.preflight.planner import investigate
from interlock_diagnosis.summary import summarise
from interlock_topology.formats.text import read_text

PAIRWISE = "nccl-tests/h100-17-nodes-pairwise"
GROUPS = "cnode2-[001-004,006,009,012,016-017]", "cnode2-[005,007-008,010-011,013-015]"


def expected(data, folder):
    rows = (line.split("\t") for line in (data / "EXPECTED.tsv").read_text().splitlines())
    return {
        row[0]: dict(fact.split("=") for fact in row[1].split())
        for row in rows
        if row[0].startswith(folder)
    }


def figures(summary):
    """Under the names that EXPECTED.tsv has for them."""
    runs = summary["runs"]
    measured = [run for run in runs if run["rows"]]
    found = {
        "runs": len(runs),
        "finished_runs": sum(run["status"] == "finished" for run in runs),
        "ranks": summary["ranks"],
        "hosts": len(summary["hosts"]),
        "rows": sum(run["rows"] for run in runs),
        "nccl_info_lines": summary["nccl_messages"],
    }
    for run in measured:
        prefix = f"{run['collective']}." if run["collective"] else ""
        for column in ("out_of_place", "in_place"):
            name = f"{prefix}peak_busbw_{column}"
            found[name] = max(found.get(name, 0), run[f"peak_{column}_gbytes"] or 0)
        found[f"{prefix}avg_busbw_printed"] = run["printed_mean_busbw_gbytes"]
        found[f"{prefix}avg_busbw_computed"] = run["mean_busbw_gbytes"]
        found["avg_busbw_printed_last_run"] = run["printed_mean_busbw_gbytes"]
        found["avg_busbw_computed_all_rows"] = fmean(one["mean_busbw_gbytes"] for one in measured)
    return found


def test_every_log_gives_its_published_figures(data):
    files = expected(data, "nccl-tests/")
    assert len(files) == 141
    for name, facts in files.items():
        summary = summarise(read_text(data / name))
        found = figures(summary)
        facts = {key: float(value) for key, value in facts.items()}
        assert {key: found[key] for key in facts} == pytest.approx(facts, abs=6e-4), name
        peaks = [value for key, value in facts.items() if "peak" in key]
        assert summary["peak_busbw_gbytes"] == max(peaks, default=None), name
        assert (summary["status"] == "finished") == (facts["runs"] == facts["finished_runs"])


def test_every_topology_gives_its_published_counts(data, cli):
    files = expected(data, "nccl-xml/")
    assert len(files) == 5
    for name, facts in files.items():
        shown = json.loads(cli("preflight", data / name, "--json").stdout)
        kinds = Counter(device["kind"] for device in shown["devices"])
        elements = parse_machine(read_text(data / name)).elements
        found = {
            "cpus": shown["cpus"],
            "pci": len(shown["devices"]),
            "gpus_by_pci_class": shown["gpus"],
            "nics_by_pci_class": shown["nics"],
            "bridges": kinds["bridge"],
            "pci_without_class": kinds[None],
            "net_speeds_mbps": ",".join(f"{k}:{n}" for k, n in shown["ports_by_mbps"].items()),
        } | {f"{tag}_elements": elements[tag] for tag in ("gpu", "nic", "net", "nvlink")}
        assert {key: str(value) or "-" for key, value in found.items()} == facts, name
        assert shown["downgraded"] == []
        assert bool(shown["warnings"]) == ("aws-p5" in name or "oci" in name)


def test_the_failed_pairs_are_put_down_to_two_hosts_and_the_slow_ones_to_nobody(data, cli):
    report = json.loads(cli("preflight", data / PAIRWISE, "--json").stdout)
    assert [(one["host"], one["fault"]) for one in report["blamed_hosts"]] == [
        ("cnode2-008", "failed"),
        ("cnode2-016", "failed"),
    ]
    assert (report["runs"], report["failed_runs"], report["slow_runs"]) == (136, 5, 67)
    assert len(report["passed_hosts"]) == 15
    assert not report["undecided_hosts"] + report["blamed_links"]
    slow, groups, topology = report["notes"]
    assert "67 of the 131 runs that finished, with all 17 hosts among them" in slow
    assert "that alone quarantines nobody" in slow
    assert ", ".join(GROUPS) in groups
    assert "No topology is given" in topology


@pytest.mark.parametrize("peak", [None, 23.6])
def test_with_the_two_groups_as_racks_no_host_is_blamed_for_the_way_between(
    data, cli, tmp_path, peak
):
    conf = tmp_path / "topology.conf"
    conf.write_text(
        f"SwitchName=a Nodes={GROUPS[0]}\nSwitchName=b Nodes={GROUPS[1]}\n"
        "SwitchName=top Switches=a,b\n"
    )
    flags = ["--fabric", conf, *(["--peak", peak] if peak else [])]
    report = json.loads(cli("preflight", data / PAIRWISE, *flags, "--json").stdout)
    assert {one["host"] for one in report["blamed_hosts"]} == {"cnode2-008", "cnode2-016"}
    assert not report["blamed_links"]
    doubted = ["uplinks of rack a", "uplinks of rack b"] if peak else []
    assert [one["cut"] for one in report["undecided_links"]] == doubted


def test_rounds_played_from_the_real_results_blame_no_host_for_being_far_away(data):
    layout = Layout(None)
    real = {trial.hosts: trial for trial in read_folder(data / PAIRWISE, layout).trials}
    hosts = {host for pair in real for host in pair}
    for standard in (Standard(), Standard(peak=23.6)):
        verdict, _ = investigate(
            hosts, layout, standard, lambda pairs: [replace(real[pair]) for pair in pairs]
        )
        assert set(verdict.blamed) <= {"cnode2-008", "cnode2-016"}
        assert not verdict.undecided_hosts
