import json
import re

import pytest

from interlock_replay.trace import SACCT_FORMAT
from support.fabrics import racks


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
    assert result["slowdown_p75"] is result["slowdown_p99"] is result["lost_gpu_hours"] is None
    printed = replay(trace, racks(2, 2), "--profile", "all_to_all")
    assert "the traffic profile all_to_all for 4 jobs" in printed
    assert "rounding the GPUs up, for 1 job" in printed


def test_a_job_waits_for_bandwidth_in_a_replay_too(replay):
    trace = "submit,duration,gpus,gbps\n0,100,24,{0}\n0,100,24,{0}\n"
    results = [json.loads(replay(trace.format(g), racks(2, 2, 2), "--json")) for g in (50, 51)]
    assert [result["interlock"]["max_wait_s"] for result in results] == [0, 100]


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
