import json
import random
from contextlib import suppress

import pytest

from interlock_replay.faults import Fault, parse_faults, read_faults
from interlock_replay.times import TimeStyle
from interlock_topology.errors import InputError
from support.fabrics import racks


def event(host, day, kind):
    return {"node_id": host, "event_time": day, "event_type": f"fault_{kind}"}


EVENTS = json.dumps([event("x", 1, "start"), event("x", 1.5, "end")])
TABLE = "Faults\nNode;Start;End\nx;86400;129600\n"


@pytest.fixture
def replay(cli, tmp_path):
    def run(faults, *flags, trace=None):
        files = {"fabric": json.dumps(racks(3, 3)), "faults": faults, "trace": trace}
        for name, text in files.items():
            if text:
                (tmp_path / name).write_text(text)
                flags += f"--{name}", tmp_path / name
        return json.loads(cli("replay", "--json", *flags).stdout)["interlock"]

    return run


@pytest.mark.parametrize("text", [EVENTS, TABLE])
def test_both_forms(text):
    assert parse_faults(text, TimeStyle()) == [Fault("x", 86_400, 129_600)]
    rng = random.Random(0)
    for _ in range(500):
        at = rng.randrange(len(text))
        with suppress(InputError):
            damaged = text[:at] + rng.choice(["", "-", "1e999", '"', ";", "\n"]) + text[at + 2 :]
            assert all(f.start_s <= f.end_s for f in parse_faults(damaged, TimeStyle()))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[]", "no fault"),
        (json.dumps([event("x", 1, "start")]), "never ends"),
        (json.dumps([event("x", 1, "end")]), "event 1: a fault of 'x' ends that has not started"),
        (json.dumps([event("x", "soon", "end")]), "event 1: expected"),
        ("host,start,end\nx,5,4\n", "line 2: the fault ends before it starts"),
        ("host,start\nx,5\n", "the columns host, start and end"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_faults(text, TimeStyle())


def test_what_a_spare_saves_and_costs_equals_a_sum_by_hand(replay):
    """Without the spare the small job takes the sixth host, and the large one stalls for it."""
    trace = "submit,duration,gpus\n0,36000,40\n3600,10800,8\n"
    result = replay("host,start,end\na1,7200,86400\n", "--restart-cost", "30m", trace=trace)
    faults = result["faults"]
    assert (faults["interruptions"], faults["replacements"], result["completed"]) == (1, 1, 2)
    assert (faults["stalled_gpu_hours"], faults["restart_gpu_hours"]) == (0, 20)
    assert faults["spares_saved_gpu_hours"] == 2 * 40
    assert faults["spares_cost_gpu_hours"] == 8 * (2 + 24 - 10.5)
    assert faults["spares_cost_gpu_hours_while_jobs_waited"] == 8 * 1


def test_a_job_that_would_need_the_spares_is_counted(replay):
    trace = "submit,duration,gpus\n0,100,8\n10,100,48\n20,100,16\n"
    result = replay("host,start,end\na1,50,60\n", trace=trace)
    assert (result["jobs"], result["completed"], result["refused"]) == (3, 2, 1)
    assert result["refusals"][0].startswith("line 3: it never started: ")
    assert "spare" in result["refusals"][0]


def test_the_check_for_faulty_hosts_can_fail(replay, monkeypatch):
    monkeypatch.setattr("interlock_admission.planner.Planner.set_held", lambda *_: None)
    faults = "host,start,end\n" + "".join(f"{host},0,864000\n" for host in ("a1", "b1"))
    assert replay(faults)["faults"]["placed_on_faulty_hosts"] > 0


def test_the_real_faults_on_selene(data, cli):
    """Under a light load, since the queue's reviews are most of a replay's time."""
    faults = data / "traces" / "infinitehbd" / "fault_trace.json"
    assert len(read_faults(faults, TimeStyle())) == 584
    fabric = data / "ibnetdiscover" / "selene-compute.txt.gz"
    flags = "--fabric", fabric, "--faults", faults, "--load", 0.1, "--spares", 0, "--json"
    result = json.loads(cli("replay", *flags, "--routing", "none").stdout)["interlock"]
    assert result["completed"] == result["jobs"]
    toll = result["faults"]
    assert (toll["faulty_hosts"], toll["placed_on_faulty_hosts"], toll["hosts_not_back"]) == (
        231,
        0,
        0,
    )
    assert toll["replacements"] >= toll["interruptions"] > 20
