import re

import pytest

from interlock_admission.demand import Dimension, Pattern
from interlock_replay.times import TimeStyle
from interlock_replay.trace import SACCT_FORMAT, parse_trace
from interlock_topology.errors import InputError
from interlock_topology.formats.text import decode

CSV = "job_id,submission_time,duration,num_gpu\na,0,1500.5,16\nb,60,90000,1\n"
SACCT = """\
JobID|Submit|Start|End|Elapsed|Timelimit|NNodes|AllocTRES|JobName
7|2026-01-05T10:00:00|2026-01-05T10:05:00|2026-01-06T12:05:00|1-02:00:00|2-00:00:00|4|cpu=8,gres/gpu:h100=16,gres/gpu=16,gres/gpumem=80G|"open
7.batch|2026-01-05T10:05:00|2026-01-05T10:05:00|2026-01-06T12:05:00|1-02:00:00||1|gres/gpu=4|batch
8_1|2026-01-05T10:01:00|2026-01-05T10:05:00|Unknown|05:30|Partition_Limit|1|gres/gpu:a100=2|x
9|2026-01-05T10:02:00|None|2026-01-05T10:03:00|00:00:00|UNLIMITED|1||x
10|2026-01-05T10:03:00|2026-01-05T10:03:00|2026-01-05T10:04:00|00:01:00|10:00|1|cpu=4|x
"""


def jobs(source, **options):
    found = parse_trace(decode(source.encode()), TimeStyle(**options)).jobs
    return [(job.submit_s - found[0].submit_s, job.duration_s, job.gpus) for job in found]


@pytest.mark.parametrize(
    "source",
    [
        CSV,
        CSV.replace("\na,", "\ntotal,"),
        f"```csv\n{CSV}Total,60,91500.5,17\n```\n",
        "Jobs, March\n\n" + CSV.replace(",", "\t") + "\n\t\t\n",
        "Job ID;Submit Time;Duration (s);GPUs\nb;60;90.000;1\na;0;1.500,5;16,0\n",
        'id,arrival,runtime,gpu_num\na,0,"1,500.5",16\nb,60,"90,000",1.0\n',
        "submit,elapsed,gpus\n2026-03-01 23:59,25:00.5,16\n2026-03-02T01:00+01:00,1-01:00:00,1",
        "submit,duration,gpus\n2026/3/1 23:59,1500.5,16\n2026/3/2 0:00,90000,1",
        "submit,duration,gpus\n31/03/2026 23:59,1500.5,16\n01/04/2026 00:00,90000,1",
        "submit,duration,gpus\n3/31/2026 11:59 PM,1500.5,16\n4/1/2026 12:00 AM,90000,1",
        "submit;duration;gpus\n01.03.2026 23:59;1500,5;16\n2 Mar 2026;90 000;1",
        "submit,start,end,gpus\n0,10,1510.5,16\n60,60,90060,1\n70,,,1\n80,90,,1\n90,90,99,0",
    ],
)
def test_a_trace_as_people_save_it(source):
    assert jobs(source) == [(0, 1500.5, 16), (60, 90_000, 1)]


def test_sacct():
    assert jobs(SACCT) == [(0, 26 * 3600, 16), (60, 330, 2)]
    assert parse_trace(SACCT).skipped == {"job steps": 1, "never started": 1, "no GPUs": 1}
    assert SACCT.startswith(SACCT_FORMAT.replace(",", "|"))


def one_job(**columns):
    columns = (
        {"submit": 0, "duration": 1} | ({} if "AllocTRES" in columns else {"gpus": 64}) | columns
    )
    (job,) = parse_trace("\t".join(columns) + "\n" + "\t".join(map(str, columns.values()))).jobs
    return job


@pytest.mark.parametrize(
    ("columns", "limit_s"),
    [
        ({}, None),
        ({"Timelimit": "1-02:00:00", "AllocTRES": "gres/gpu=1"}, 26 * 3600),
        ({"Timelimit": "90", "AllocTRES": "gres/gpu=1"}, 5400),
        ({"time_limit_s": "90", "AllocTRES": "gres/gpu=1"}, 90),
        ({"TimelimitRaw": "90"}, 5400),
        ({"TimelimitRaw": "UNLIMITED"}, None),
        ({"TimelimitRaw": "Partition_Limit"}, None),
        ({"time_limit": "90"}, 90),
        ({"time_limit": "0"}, None),
        ({"time_limit": "1-2"}, 26 * 3600),
        ({"time_limit": "1-02:30"}, 26.5 * 3600),
        ({"Time limit (min)": "1,5"}, 90),
    ],
)
def test_a_declared_run_time(columns, limit_s):
    assert one_job(**columns).limit_s == limit_s


def test_how_a_job_communicates():
    text = "TP=8, dp=4,pp=2,x=2:stride=8:pattern=chain:weight=0.5"
    job = one_job(parallelism=text, comm_fraction="12,5%", priority="7.0")
    assert job.parallelism == (
        *(Dimension("tp", 8), Dimension("dp", 4), Dimension("pp", 2)),
        Dimension("x", 2, Pattern.CHAIN, 0.5, 8),
    )
    assert (job.comm_fraction, job.priority) == (0.125, 7)
    job = one_job(parallelism="", comm_fraction="n/a", priority=0)
    assert (job.parallelism, job.comm_fraction, job.priority) == ((), None, 0)


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("parallelism", "tp=8,dp=4", "its sizes multiply to 32, but the job has 64 GPUs"),
        ("parallelism", "tp8", "'tp8' is not like tp=8"),
        ("parallelism", "=64", "a dimension has no name"),
        ("parallelism", "tp=-8,dp=-8", "'tp': its size is not from 1"),
        ("parallelism", "dp=64:colour=red", "'dp': 'colour' is not pattern, stride or weight"),
        ("parallelism", "dp=64:size=x", "'dp=64:size=x' is not like tp=8"),
        ("parallelism", "dp=64:pattern=star", "'dp': its pattern is not one of ring"),
        ("parallelism", "dp=64:weight=nan", "'dp': its weight is not from 0"),
        ("parallelism", "dp=64,ep=3:stride=8", "'ep': its size times its stride does not divide"),
        ("parallelism", "dp=64" + ",x=1" * 16, "is past the limit of 16 dimensions"),
        ("comm_fraction", "30", "'30' is not a share above 0 and up to 1"),
        ("time_limit", "long", "'long' is neither"),
    ],
)
def test_a_wrong_optional_cell_is_refused(column, cell, message):
    with pytest.raises(InputError, match=f"line 2: {column}: .*{re.escape(message)}"):
        one_job(**{column: cell})


@pytest.mark.parametrize("other", ["8", "4294901759", "high", "-1", "0.5"])
def test_priorities_on_another_scale_are_all_ignored(other):
    trace = parse_trace(f"submit,duration,gpus,priority\n0,1,1,3\n0,1,1,{other}")
    assert [job.priority for job in trace.jobs] == [None, None]
    assert "not on a scale of 0 to 7" in trace.assumed[0]


def test_slurm_s_priorities_are_ignored_however_small():
    assert one_job(AllocTRES="gres/gpu=1", Priority=1).priority is None


def test_an_ambiguous_date_needs_the_flag():
    source = "submit,duration,gpus\n01/02/2026,1,1\n02/02/2026,1,1"
    with pytest.raises(InputError, match=r"line 2: submit: '01/02/2026' could .* --date-order"):
        jobs(source)
    assert [jobs(source, day_first=first)[1][0] / 86_400 for first in (True, False)] == [1, 31]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("", "the file is empty"),
        (CSV.partition("\n")[0], "no rows below the header"),
        (CSV.replace("num_gpu", "cpus"), "no column has the GPUs (num_gpu, or AllocTRES)"),
        (CSV.replace("job_id", "duration"), "line 1: two columns are named duration"),
        (CSV + "c,soon,1,1", "line 4: submission_time: 'soon' is neither"),
        (CSV + "c,10:30,1,1", "line 4: submission_time: '10:30' is neither"),
        (CSV + "c,1,-5,1", "line 4: duration: '-5' is neither"),
        (CSV + "c,1,1e999,1", "line 4: duration: '1e999' is too large"),
        (CSV + "c,1,,1", "line 4: duration has no value"),
        (CSV + "c,1,1,0.5", "line 4: num_gpu: '0.5' is not a whole number"),
        (CSV + "c,1,1,99999999999", "line 4: 99,999,999,999 GPUs is past the limit"),
        ("submit;duration;gpus\n0;1.500;1", "line 2: duration: '1.500' could be 1.5 or 1500"),
        ("submit,start,end,gpus\n0,9,8,1", "line 2: the job ends before it starts"),
        ("submit,duration,gpus,profile\n0,1,1,ring", "line 2: profile: 'ring' is not one of"),
    ],
)
def test_a_wrong_trace_is_refused_with_its_line(source, message):
    with pytest.raises(InputError, match=re.escape(message)):
        parse_trace(source)


@pytest.mark.parametrize(
    ("moments", "unit"), [((46082.25, 46082.5), "days"), ((1.8e12, 1.8e12 + 21_600_000), "ms")]
)
def test_numbers_that_are_hardly_seconds_need_the_flag(moments, unit):
    source = "submit,duration,gpus\n{},1,1\n{},1,1".format(*moments)
    with pytest.raises(InputError, match=f"give --time-unit {unit}"):
        jobs(source)
    assert jobs(source, unit=unit)[1][0] == 6 * 3600


def test_real_sacct_rows_are_read_once_they_have_a_header(data):
    rows = (data / "traces/sacct/sonar-steps.txt").read_text()
    names = {0: "JobID", 5: "Start", 6: "End", 12: "ElapsedRaw", 22: "Submit", 29: "AllocTRES"}
    trace = parse_trace("|".join(names.get(n, f"Other{n}") for n in range(32)) + "\n" + rows)
    expected = re.findall(r"^\d+\|.*gres/gpu=(\d+)", rows, re.MULTILINE)
    assert sorted(job.gpus for job in trace.jobs) == sorted(map(int, expected)) != []
