import json
import re

import pytest

from interlock_replay.trace import SACCT_FORMAT
from support.fabrics import link, racks


@pytest.fixture
def replay(cli, tmp_path):
    def run(trace, fabric, *flags):
        (tmp_path / "trace.csv").write_text(trace)
        (tmp_path / "fabric.json").write_text(json.dumps(fabric))
        files = "--fabric", tmp_path / "fabric.json", "--trace", tmp_path / "trace.csv"
        return cli("replay", *files, *flags).stdout

    return run


def test_waits_and_spread_worked_out_by_hand(replay):
    trace = "submit,duration,gpus\n0,100,20\n10,50,16\n20,30,4\n30,10,64\n"
    result = json.loads(replay(trace, racks(2, 2), "--json"))["interlock"]
    # The first is rounded up to three hosts, the second waits for it, and the third passes.
    assert (result["jobs"], result["completed"], result["refused"]) == (4, 3, 1)
    assert (result["mean_wait_s"], result["mean_jct_s"], result["makespan_s"]) == (30, 90, 150)
    assert result["spread"] == {"host": 1, "rack": 1, "zone": 1}
    assert result["refusals"][0].startswith("line 5: the job needs 8 hosts")
    assert result["slowdown_p75"] == result["slowdown_p99"] == result["lost_gpu_hours"] == 0
    assert {name: own["completed"] for name, own in result["by_size"].items()} == {
        "1-8": 1,
        "9-64": 2,
    }
    unsimulated = json.loads(replay(trace, racks(2, 2), "--json", "--routing", "none"))["interlock"]
    assert (unsimulated["mean_jct_s"], unsimulated["lost_gpu_hours"]) == (90, None)
    printed = replay(trace, racks(2, 2), "--profile", "all_to_all")
    assert "the traffic profile all_to_all for 4 jobs" in printed
    assert "rounding the GPUs up, for 1 job" in printed


def test_a_job_waits_for_bandwidth_in_a_replay_too(replay):
    trace = "submit,duration,gpus,gbps\n0,100,24,{0}\n0,100,24,{0}\n"
    results = [json.loads(replay(trace.format(g), racks(2, 2, 2), "--json")) for g in (50, 51)]
    assert [result["interlock"]["max_wait_s"] for result in results] == [0, 100]


def test_what_a_bad_placement_loses_equals_a_sum_by_hand(replay):
    """`blind` takes a1 and b1, with a quarter of line rate between them. b1 and b2 were free."""
    trace = "submit,duration,gpus,comm_fraction\n0,3600,16,0.5\n"
    results = json.loads(replay(trace, racks(1, 2, uplink=200), "--json", "--policy", "all"))
    lost = {policy: result["lost_gpu_hours"] for policy, result in results.items()}
    blind = pytest.approx(16 * 0.5 * 3, rel=2e-3)  # and a little latency
    assert lost == {"interlock": 0, "blind": blind, "slurm-tree": 0, "kueue-bestfit": 0}
    assert results["blind"]["mean_jct_s"] == pytest.approx(3600 * 2.5, rel=2e-3)
    assert results["blind"]["slowdown_p99"] == 0


def test_a_baseline_starts_what_interlock_keeps_waiting_and_both_jobs_are_slowed(replay):
    """Each job has a host in the middle rack, and could fill its uplink alone."""
    trace = "submit,duration,gpus,comm_fraction\n" + "0,1000,24,0.999\n" * 2
    results = json.loads(replay(trace, racks(2, 2, 2), "--json", "--policy", "all"))
    ours, blind = results["interlock"], results["blind"]
    assert (ours["max_wait_s"], ours["slowdown_p99"]) == (pytest.approx(1000), 0)
    assert (blind["max_wait_s"], blind["slowdown_p75"]) == (0, pytest.approx(1, rel=0.05))


@pytest.mark.parametrize(
    "faults",
    [
        "link,start,end,gbps\nleaf-a-spine,100,400,400\n",
        "link,start,end\nleaf-a-spine,2026-01-01T00:00:00,2026-01-01T00:01:40\n",
        "link,start,end,Gbit/s\nleaf-a-spine,100,400,400\n",
        "Links\nLINK;Start;End\nleaf-a-spine;100;200\n",
    ],
)
def test_a_link_that_is_slow_or_down_costs_its_time(replay, tmp_path, faults):
    (tmp_path / "links").write_text(faults)
    trace = "submit,duration,gpus,comm_fraction\n0,1000,16,0.5\n"
    result = json.loads(replay(trace, racks(1, 1), "--json", "--link-faults", tmp_path / "links"))
    ours = result["interlock"]
    assert (ours["mean_jct_s"], ours["healthy"]["mean_jct_s"]) == pytest.approx((1100, 1000), 1e-3)
    assert ours["lost_to_co_tenants_gpu_hours"] == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--link-faults", "links"], "links: line 2: the fabric has no link 'x'"),
        (["--overbooking", "0.5"], "--overbooking must be from 1 to 4"),
        (["--html", "no/such/folder.html"], "not a file in a folder that exists"),
        (["--within", "pod"], "no level 'pod'; its levels are rack, zone"),
        (["--trace", "links"], "not both"),
    ],
)
def test_wrong_flags_are_refused(cli, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "links").write_text("link,start,end\nx,1,2\n")
    (tmp_path / "fabric").write_text(json.dumps(racks(2)))
    status = 2 if flags[0] in ("--html", "--trace") else 1
    assert (
        message
        in cli("replay", "--fabric", "fabric", "--generate", 3, *flags, status=status).stderr
    )


def test_generated_jobs_repeat_by_seed_and_the_page_keeps_names_as_text(cli, tmp_path):
    fabric, page = tmp_path / "<img src=x>.json", tmp_path / "report.html"
    fabric.write_text(json.dumps(racks(*[4] * 8, uplink=400)))
    flags = "--generate", 25, "--policy", "all", "--routing", "ecmp", "--generate-link-faults", 3
    printed = cli("replay", "--fabric", fabric, *flags, "--html", page).stdout
    assert "the jobs are generated" in printed
    assert printed == cli("replay", "--fabric", fabric, *flags).stdout
    html = page.read_text()
    assert "&lt;img src=x&gt;" in html
    assert not re.search("<img|<script|https?:|\\bnan\\b", html)
    assert html.count("<polyline") == 4 * 4
    assert "By size, under faults" in html
    assert "By priority, healthy" in html


def test_a_job_that_only_one_policy_refuses_is_named_whichever_comes_first(replay):
    trace = "submit,duration,gpus,gbps\n0,100,16,90\n"
    printed = replay(trace, racks(1, 1, uplink=100), "--policy", "blind", "--policy", "interlock")
    assert re.search("Never fits +line 2: .* [(]interlock[)]", printed)
    assert "the policies completed different jobs" in printed


def test_a_job_whose_hosts_have_no_rail_in_common_is_counted(replay):
    """b1 joins the two leaves into one rack, but forwards nothing."""
    fabric = racks(1, 1, 1, nics=1, gpus=2)
    fabric["hosts"][1]["gpus"] = 1
    fabric["switches"] = [{"name": name, "tier": 1} for name in ("leaf-a", "leaf-c")]
    ports = ("a1", "leaf-a"), ("b1", "leaf-a"), ("b1", "leaf-c"), ("c1", "leaf-c")
    fabric["links"] = [link(host, leaf, 100, leaf) for host, leaf in ports]
    trace = "submit,duration,gpus\n0,100,4\n10,100,2\n"
    for result in json.loads(replay(trace, fabric, "--json", "--policy", "all")).values():
        assert (result["completed"], result["refused"]) == (1, 1)


def test_within_makes_every_policy_wait_for_a_rack_unless_none_would_do(replay):
    trace = "submit,duration,gpus\n0,100,16\n0,200,16\n1,50,16\n900,50,32\n"
    flags = "--json", "--policy", "all", "--routing", "none", "--within", "Rack"
    for result in json.loads(replay(trace, racks(3, 3), *flags)).values():
        assert (result["max_wait_s"], result["spread"]) == (99, {"host": 0, "rack": 3, "zone": 1})


def test_a_trace_in_which_nothing_fits_has_no_figures(replay):
    assert re.search(r"Wait, mean +-\n", replay("submit,duration,gpus\n0,1,64\n", racks(1)))


def test_all_of_cluster04_on_selene(cli, data):
    fabric = data / "ibnetdiscover/selene-compute.txt.gz"
    trace = data / "traces/microsoft-itp/cluster04.csv.gz"
    printed = cli("replay", "--fabric", fabric, "--trace", trace, "--policy", "interlock", "--json")
    result = json.loads(printed.stdout)["interlock"]
    assert result["jobs"] == result["completed"] == 15_802
    assert result["spread"] == {"host": 15_360, "rack": 442, "zone": 0, "building": 0}


@pytest.mark.parametrize("name", ["meta-four-columns.txt", "sonar-steps.txt"])
def test_sacct_samples_without_the_columns_are_refused_by_naming_them(cli, data, name):
    files = "--fabric", data / "slurm/azure-tree.conf", "--trace", data / "traces/sacct" / name
    message = cli("replay", *files, status=1).stderr
    assert "(submission_time, or Submit)" in message
    assert "(num_gpu, or AllocTRES)" in message
    assert f"--format={SACCT_FORMAT}" in message
