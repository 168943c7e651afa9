"""Each check, on a sound history and on that history with one thing wrong."""

import json
import subprocess
import sys
from copy import deepcopy

import pytest

from support.campaign import checker
from support.fabrics import link, racks

UPLINK = "link:leaf-a-spine"
HOSTS = ["a1", "a2", "b1", "b2"]


class Story:
    """A sound history, a second to each step. Tests take its parts by name and spoil them.

    x and y fill the uplinks between them, and z waits for x's GPUs.
    """

    def __init__(self):
        self.entries = [{"type": "fabric", **racks(2, 2, uplink=100, nics=1, gpus=1)}]
        self.now, self.log, self.jobs = 0, [], {}
        self.submit_x = self.submit("x", ["a1", "b1"], 60)
        self.submit_y = self.submit("y", ["a2", "b2"], 40)
        self.submit_z = self.submit("z", ["a1", "b1"], 30, queued=True)
        self.slow_link = self.set_link(70)
        self.release_x = self.release("x")
        self.admit("z", ["a1", "b1"], 30)
        self.read_z = self.call("read", "job:z", self.jobs["z"])
        self.release("y")
        self.release("z")
        self.submit("last", HOSTS, 1)
        self.watched = [self.add("watched", watcher="w", event=dict(one)) for one in self.log]
        for host in HOSTS:
            self.last_push = self.push(host, [2, 1], 50)
            self.obey(host, [2, 1], 50)
        self.final = self.add("final", leaders=["r0"], not_ready=[], watchers=["w"], epoch=2)
        self.final |= {"jobs": list(self.jobs.values()), "events": self.log}

    def add(self, entry_type, **fields):
        self.now += 1
        self.entries.append({"type": entry_type, "at": self.now, **fields})
        return self.entries[-1]

    def event(self, kind, subject, **details):
        event = {"kind": kind, "subjects": [subject], "details": details}
        self.log.append({"sequence": len(self.log) + 1, **event})

    def call(self, kind, subject, answer, body=None):
        operation = self.add("operation", kind=kind, subject=subject, answer=deepcopy(answer))
        operation |= {"body": body, "outcome": "ok", "status": 200}
        operation |= {"called": self.now - 0.5, "returned": self.now}
        return operation

    def submit(self, job_id, hosts, gbps, queued=False):
        self.jobs[job_id] = dict.fromkeys(checker.FIXED_ONCE_SET)
        self.jobs[job_id] |= {"id": job_id, "state": "queued", "gpus": len(hosts)}
        if queued:
            self.event("job.queued", f"job:{job_id}")
        else:
            self.admit(job_id, hosts, gbps)
        return self.call("submit", f"job:{job_id}", self.jobs[job_id], {"gpus": len(hosts)})

    def admit(self, job_id, hosts, gbps):
        self.event("job.admitted", f"job:{job_id}", hosts=hosts, gbps=gbps)
        self.jobs[job_id] |= {"hosts": hosts, "gpu_indices": [[0]] * len(hosts)}
        self.jobs[job_id]["state"] = "admitted"

    def release(self, job_id):
        self.event("job.released", f"job:{job_id}")
        self.jobs[job_id]["state"] = "released"
        return self.call("release", f"job:{job_id}", self.jobs[job_id])

    def set_link(self, gbps):
        self.event("link.changed", UPLINK, gbps=gbps)
        return self.call("set_link", UPLINK, {"gbps": gbps}, {"gbps": gbps})

    def push(self, host, version, gbps):
        rates = {"ceilings": {"n0": gbps}, "fallbacks": {"n0": 1}}
        return self.add(
            "push", host=host, version=version, provisional=False, jobs=["last"], **rates
        )

    def obey(self, host, version, gbps):
        self.add("ceiling", host=host, nic="n0", gbps=gbps)
        self.add("follow", host=host, version=version)

    def lose_database(self, began, ended, new_epoch=True):
        self.add("fault", began=began, ended=ended, cuts_database=True, new_epoch=new_epoch)

    def found_by(self, check):
        return "\n".join(check(checker.History(self.entries)))


@pytest.fixture
def story():
    return Story()


def test_a_sound_history_passes(story):
    assert checker.violations(checker.History(story.entries)) == {}


def test_the_checker_runs_without_the_product(story, tmp_path):
    def judge():
        file = tmp_path / "history.jsonl"
        file.write_text("\n".join(map(json.dumps, story.entries)))
        command = [sys.executable, "-I", "-S", checker.__file__, file]  # no installed package
        return subprocess.run(command, capture_output=True, text=True)

    assert judge().returncode == 0
    story.final["leaders"].append("r1")
    assert (failed := judge()).returncode == 1
    assert "cluster_converges: FAILED" in failed.stdout


def test_a_lost_job(story):
    story.call("submit", "job:lost", story.submit_z["answer"], {"gpus": 2})
    assert "acknowledged, and is not in the log" in story.found_by(checker.decisions_are_kept)


def test_a_job_whose_outcome_is_unknown_may_be_there_or_not(story):
    absent = story.call("submit", "job:lost", None, {"gpus": 2})
    for operation in (absent, story.submit_y):
        operation.update(outcome="unknown", status=503, answer=None)
    assert checker.violations(checker.History(story.entries)) == {}


def test_a_lost_release(story):
    story.call("release", "job:last", story.jobs["last"] | {"state": "released"})
    assert "the release of job:last" in story.found_by(checker.decisions_are_kept)


def test_a_lost_link_rate(story):
    story.call("set_link", UPLINK, {"gbps": 70}, {"gbps": 55})
    assert "is not in the log" in story.found_by(checker.decisions_are_kept)


def test_an_answer_that_was_never_committed(story):
    story.submit_x["answer"]["state"] = "queued"
    assert "what the log never held" in story.found_by(checker.decisions_are_kept)


def test_a_changed_placement(story):
    story.jobs["x"]["hosts"] = ["b1", "a1"]
    assert "gave hosts ['a1', 'b1'], now" in story.found_by(checker.decisions_are_kept)


def test_a_gap_in_the_log(story):
    del story.log[3]
    assert "event 5 in place of 4" in story.found_by(checker.log_matches_jobs)


def test_a_job_admitted_again(story):
    story.admit("x", ["a1", "b1"], 1)
    assert "released, then admitted" in story.found_by(checker.log_matches_jobs)


def test_a_job_that_only_the_log_has(story):
    story.final["jobs"].remove(story.jobs["y"])
    assert "job:y is missing" in story.found_by(checker.log_matches_jobs)


def test_a_gpu_held_twice_in_the_log(story):
    story.jobs["y"]["hosts"] = ["a2", "b1"]
    assert "job:x and job:y both held GPU b1/0 at event 2" in story.found_by(
        checker.no_gpu_is_held_twice
    )


def test_a_gpu_promised_twice_behind_a_sound_log(story):
    story.submit_z["answer"] = story.read_z["answer"]
    assert "as their clients were told" in story.found_by(checker.no_gpu_is_held_twice)


@pytest.mark.parametrize(("event", "gbps", "found"), [(2, 41, "101 of 100"), (6, 31, "71 of 70")])
def test_an_admission_that_overbooks(story, event, gbps, found):
    story.log[event - 1]["details"]["gbps"] = gbps
    assert f"books {found} Gbit/s" in story.found_by(checker.no_admission_overbooks_a_cut)


def test_a_raise_that_overbooks(story):
    story.event("job.raised", "job:last", gbps=71)
    assert "books 71 of 70" in story.found_by(checker.no_admission_overbooks_a_cut)


@pytest.mark.parametrize(
    ("profile", "order", "load"),
    [
        ("collective", "IIOO", 1),
        ("collective", "IOOI", 1),
        ("collective", "IOIO", 2),
        ("collective", "III", 0),
        ("point_to_point", "IIOO", 0.5),
        ("point_to_point", "IOOI", 1),
        ("all_to_all", "IIOOO", 1.5),
        ("all_to_all", "I", 0),
    ],
)
def test_load(profile, order, load):
    assert checker.crossings(profile, [place == "I" for place in order]) == load


def test_cuts_at_each_level():
    fabric = racks(2, 1)
    fabric["switches"].append({"name": "core", "tier": 3})
    fabric["links"].append(link("spine", "core", 100))
    assert checker.cuts_of(fabric) == {
        frozenset({"a1", "a2"}): [UPLINK],
        frozenset({"b1"}): ["link:leaf-b-spine"],
        frozenset({"a1", "a2", "b1"}): ["link:spine-core"],
    }


def test_changes_out_of_real_time_order(story):
    story.submit_y.update(called=0.1, returned=0.7)
    assert story.found_by(checker.real_time_order_holds) == ""  # the calls overlap
    story.submit_y.update(returned=0.2)
    assert "is event 1, though 2 had been seen" in story.found_by(checker.real_time_order_holds)


def test_a_refused_change_that_took_effect(story):
    story.slow_link.update(outcome="refused", status=422)
    assert "nobody asked for event 4" in story.found_by(checker.real_time_order_holds)


def test_a_read_that_misses_an_acknowledged_job(story):
    story.read_z.update(outcome="refused", status=404)
    assert "missed event 3" in story.found_by(checker.real_time_order_holds)


def test_a_read_that_misses_what_a_watcher_saw(story):
    story.read_z["answer"]["state"] = "queued"
    assert story.found_by(checker.real_time_order_holds) == ""
    story.watched[5]["at"] = story.release_x["returned"]
    assert "missed event 6" in story.found_by(checker.real_time_order_holds)


def test_a_stale_read_is_excused_only_while_a_replaced_leader_lacks_its_database(story):
    read = story.call("read", UPLINK, {"gbps": 100})
    story.lose_database(0, read["called"] - 0.1)
    story.lose_database(0, read["returned"], new_epoch=False)
    assert "missed event 4" in story.found_by(checker.real_time_order_holds)
    story.lose_database(0, read["returned"])
    assert story.found_by(checker.real_time_order_holds) == ""


def test_a_watch_with_a_gap(story):
    story.entries.remove(story.watched[2])
    assert "got event 4 after 2" in story.found_by(checker.watches_follow_the_log)


def test_a_watch_with_a_repeat(story):
    story.add("watched", watcher="w", event=story.log[-1])
    assert "got event 9 after 9" in story.found_by(checker.watches_follow_the_log)


def test_a_watched_event_that_was_replaced(story):
    story.watched[0]["event"]["subjects"] = ["job:other"]
    assert "event 1 that the log does not have" in story.found_by(checker.watches_follow_the_log)


def test_an_agent_may_be_sent_an_old_push_and_may_fall_back(story):
    story.push("a1", [1, 9], 80)
    story.obey("a1", [2, 1], 1)
    assert story.found_by(checker.agents_never_go_back) == ""


@pytest.mark.parametrize(
    ("version", "gbps", "found"),
    [([1, 9], 50, "from [2, 1] back to [1, 9]"), ([2, 1], 80, "set n0 to 80")],
)
def test_an_agent_that_goes_back(story, version, gbps, found):
    story.push("a1", [1, 9], 80)
    story.obey("a1", version, gbps)
    assert found in story.found_by(checker.agents_never_go_back)


@pytest.mark.parametrize(
    ("spoil", "found"),
    [
        (lambda story: story.final.update(leaders=[]), "the leaders at the end are []"),
        (lambda story: story.final.update(not_ready=["g0"]), "g0 is not ready"),
        (lambda story: story.jobs["y"].update(state="queued"), "the jobs at the end"),
        (lambda story: story.entries.remove(story.watched[-1]), "w never got event 9"),
        (lambda story: story.final.update(epoch=3), "a1 does not follow"),
        (lambda story: story.last_push.update(provisional=True), "b2 does not follow"),
        (lambda story: story.last_push.update(jobs=["y"]), "b2 is left with the jobs"),
        (lambda story: story.obey("a1", [2, 1], 1), "a1 is left with the ceilings"),
    ],
)
def test_a_cluster_that_does_not_converge(story, spoil, found):
    spoil(story)
    assert found in story.found_by(checker.cluster_converges)


def test_a_crash_or_an_internal_error(story):
    story.add("trouble", what="r0 exited with 1")
    story.read_z.update(outcome="unknown", status=500)
    found = story.found_by(checker.nothing_breaks)
    assert "r0 exited with 1" in found
    assert "was answered 500" in found
