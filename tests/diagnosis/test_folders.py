import json
from itertools import combinations

import pytest

from support import nccl
from support.fabrics import racks, with_hosts

SIX = ["gpu1", "gpu2", "gpu3", "gpu4", "gpu5", "gpu6"]
NINE = [rack + number for rack in "abc" for number in "123"]


@pytest.fixture
def judged(cli, tmp_path):
    """Writes a log for each pair, from a speed or a text, and reads the folder."""
    folder = tmp_path / "logs"
    folder.mkdir()

    def judge(pairs, result, *flags, fabric=None, status=0):
        for pair in pairs:
            text = result(*pair)
            text = text if isinstance(text, str) else nccl.output(pair, text)
            (folder / f"nccl_{pair[0]}_{pair[1]}.log").write_text(text)
        if fabric:
            (tmp_path / "fabric.json").write_text(json.dumps(fabric))
            flags = (*flags, "--fabric", tmp_path / "fabric.json")
        answer = cli("preflight", folder, *flags, "--json", status=status)
        if status:
            return answer.stderr
        report = json.loads(answer.stdout)
        text = cli("preflight", folder, *flags).stdout
        for state in ("blamed", "undecided"):
            found = report[f"{state}_hosts"] + report[f"{state}_links"]
            assert all(one["cause"] in text for one in found)
            report[state] = {one.get("host") or one["cut"]: one["cause"] for one in found}
        return report

    judge.folder = folder
    return judge


def all_pairs(hosts):
    return list(combinations(hosts, 2))


@pytest.mark.parametrize(
    ("fault", "log"),
    [
        ("slow", lambda pair: nccl.output(pair, 94)),
        ("failed", nccl.failure),
        ("failed", lambda pair: nccl.output(pair)[:-200]),
        ("failed", lambda pair: "ssh: No route to host\n"),
        ("failed", lambda pair: ""),
        ("wrong_sums", lambda pair: nccl.output(pair, wrong=3)),
    ],
)
def test_the_host_is_blamed_and_not_its_partners(judged, fault, log):
    report = judged(all_pairs(SIX), lambda *pair: log(pair) if "gpu4" in pair else 100)
    assert [(one["host"], one["fault"]) for one in report["blamed_hosts"]] == [("gpu4", fault)]
    assert len(report["passed_hosts"]) == 5


@pytest.mark.parametrize(
    ("speed", "flags", "blamed"),
    [(95, [], []), (94, ["--threshold", "90%"], []), (97, ["--threshold", "0.98"], ["gpu4"])],
)
def test_the_threshold(judged, speed, flags, blamed):
    report = judged(all_pairs(SIX), lambda *pair: speed if "gpu4" in pair else 100, *flags)
    assert list(report["blamed"]) == blamed


def test_one_freak_result_does_not_condemn_the_rest(judged):
    hosts = [f"a{number}" for number in range(1, 13)]
    report = judged(
        all_pairs(hosts), lambda *pair: 130 if pair == ("a1", "a2") else 100, fabric=racks(12)
    )
    assert report["passed_hosts"] == hosts


@pytest.mark.parametrize(
    "bad", [50, nccl.failure(["a1", "a2"]), nccl.output(["a1", "a2"], wrong=1)]
)
def test_two_hosts_that_met_only_each_other_cannot_be_told_apart(judged, bad):
    pairs = [("a1", "a2"), ("a3", "a4"), ("a5", "a6")]
    report = judged(pairs, lambda one, _: bad if one == "a1" else 100, fabric=racks(6))
    assert not report["blamed"]
    assert list(report["undecided"]) == ["a1", "a2"]
    assert "cannot tell it from a2" in report["undecided"]["a1"]


def test_one_failure_between_hosts_that_otherwise_work_blames_neither(judged):
    report = judged(all_pairs(SIX), lambda *p: nccl.failure(p) if p == ("gpu1", "gpu2") else 100)
    assert (report["blamed"], list(report["undecided"])) == ({}, ["gpu1", "gpu2"])


def test_failures_all_over_the_fabric_blame_nobody(judged):
    failed = {("a1", "b1"), ("a1", "c2"), ("a2", "b3"), ("a3", "c1"), ("b2", "c3"), ("a2", "c3")}
    report = judged(all_pairs(NINE), lambda *pair: nccl.failure(pair) if pair in failed else 100)
    assert not report["blamed"]


def test_without_a_topology_a_slow_host_may_only_be_far_away(judged):
    star = [("gpu1", host) for host in SIX[1:]]
    report = judged(star, lambda _, host: 60 if host == "gpu6" else 100)
    assert not report["blamed"]
    assert "may only be far from its partners" in report["undecided"]["gpu6"]
    assert "no like pairs to compare" in report["undecided"]["gpu1"]
    assert list(judged([], None, "--peak", 100)["blamed"]) == ["gpu6"]


def test_a_peak_that_nobody_reaches_blames_nobody(judged):
    report = judged(all_pairs(SIX), lambda *_: 100, "--peak", 400)
    assert (report["blamed"], report["passed_hosts"]) == ({}, [])
    assert "No pair came near the stated peak" in report["notes"][0]


def test_pairs_are_compared_at_their_own_distance_and_with_their_own_type(judged):
    def speed(one, other):
        return (100 if one[0] == other[0] else 70) * (0.5 if "c" in (one[0], other[0]) else 1)

    fabric = with_hosts(racks(3, 3, 3), "c1 c2 c3", gpu_type="A100")
    report = judged(all_pairs(NINE), speed, fabric=fabric)
    assert (report["slow_runs"], report["passed_hosts"]) == (0, NINE)


@pytest.mark.parametrize("flags", [[], ["--peak", 100]])
def test_uplinks_that_were_built_small_are_not_at_fault(judged, flags):
    def speed(one, other):
        return 50 if one[0] != other[0] == "c" else 100

    report = judged(all_pairs(NINE), speed, *flags, fabric=racks(3, 3, 3, uplink=[800, 800, 400]))
    assert (report["blamed"], report["passed_hosts"]) == ({}, NINE)


@pytest.mark.parametrize("fault", ["slow", "failed"])
@pytest.mark.parametrize("inside_racks", [True, False])
def test_a_shared_link_is_blamed_and_not_the_hosts_behind_it(judged, fault, inside_racks):
    def result(one, other):
        if one[0] != other[0] == "c":
            return 60 if fault == "slow" else nccl.failure([one, other])
        return 100

    pairs = [pair for pair in all_pairs(NINE) if inside_racks or pair[0][0] != pair[1][0]]
    report = judged(pairs, result, fabric=racks(3, 3, 3, rails=2))
    assert list(report["blamed"]) == ["uplinks of rack leaf-c0"]
    (link,) = report["blamed_links"]
    assert (link["fault"], link["switches"]) == (fault, ["leaf-c0", "leaf-c1"])
    assert report["passed_hosts"] == (NINE if inside_racks else NINE[:6])


def test_a_rack_in_which_nothing_works_is_put_down_to_its_switch(judged):
    report = judged(
        all_pairs(NINE), lambda *p: nccl.failure(p) if "c" in p[1] else 100, fabric=racks(3, 3, 3)
    )
    assert list(report["blamed"]) == ["switches of rack leaf-c"]
    assert list(report["undecided"]) == NINE[6:]


def test_a_host_alone_in_its_rack_cannot_be_told_from_its_uplinks(judged):
    report = judged(all_pairs(NINE[:7]), lambda *p: 60 if "c1" in p else 100, fabric=racks(3, 3, 1))
    assert not report["blamed"]
    assert "cannot tell it from uplinks of rack leaf-c" in report["undecided"]["c1"]


def test_speed_over_nvlink_does_not_clear_a_slow_nic(judged):
    def speed(*pair):
        return 800 if pair == ("a1", "a2") else 50 if "a1" in pair else 100

    fabric = with_hosts(racks(5), "a1 a2", nvlink_domain="nv")
    report = judged(all_pairs([f"a{n}" for n in range(1, 6)]), speed, fabric=fabric)
    assert list(report["blamed"]) == ["a1"]


def renamed(fabric, **names):
    text = json.dumps(fabric)
    for old, new in names.items():
        text = text.replace(f'"{old}"', f'"{new}"')
    return json.loads(text)


def test_short_and_full_names_are_one_host(judged):
    def result(*pair):
        text = nccl.output(pair, 50 if "a1" in pair else 100)
        return text.replace(" a1 ", " A1.site.example ") if "a2" in pair else text

    pairs = all_pairs(["a1", "a2", "a3", "a4"])
    assert list(judged(pairs, result)["blamed"]) == ["A1.site.example"]
    assert list(judged([], None, fabric=racks(4))["blamed"]) == ["a1"]
    fabric = renamed(racks(4), a1="a1.site.example", a2="a2.site.example")
    assert list(judged([], None, fabric=fabric)["blamed"]) == ["a1.site.example"]
    other_site = renamed(racks(4), a1="a1.other")
    assert "did you mean 'a1.other'?" in judged([], None, fabric=other_site, status=1)
    twins = renamed(racks(5), a2="a2.east", a5="a2.west")
    assert "'a2' could be any of a2.east, a2.west" in judged([], None, fabric=twins, status=1)
    assert "the fabric has no GPU host 'a4'" in judged([], None, fabric=racks(3), status=1)


def test_other_files_are_named_and_left_out(judged):
    (judged.folder / "nccl_gpu1_summary.log").write_text("All went well.")
    assert "no file in the folder is nccl-tests output" in judged([], None, status=1)
    (judged.folder / "plot.png").write_bytes(b"\x89PNG\0\0\0")
    (judged.folder / "all.log").write_text(nccl.output(SIX))
    report = judged(all_pairs(SIX), lambda *_: 100)
    assert report["passed_hosts"] == SIX
    assert sorted(report["skipped"]) == ["all.log", "nccl_gpu1_summary.log", "plot.png"]
