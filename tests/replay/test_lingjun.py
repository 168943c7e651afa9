import gzip
import re

import pytest

from interlock_replay.trace import read_trace
from interlock_topology.errors import InputError


def pod(job, name, host, created, running, finished, gpus=8):
    times = [minute and f"2023/7/5 9:{minute}" for minute in (created, running, finished)]
    resources = '"{""cpu"": ""96""' + (f', ""nvidia.com/gpu"": ""{gpus}""' if gpus else "") + '}"'
    return ",".join(["1", job, f"{job}-{name}", host, *times, resources]) + "\n"


WORKERS = "".join(
    [
        "id,job_name,worker_name,host_ip,gmt_created,gmt_pod_running,gmt_pod_finished,RES\n",
        pod("big", "launcher", "h0", "10", "11", "50", gpus=0),
        pod("big", "0", "h1", "10", "12", "20"),
        pod("big", "1", "h2", "10", "13", "40"),
        pod("shared", "0", "h3", "15", "15", "16", gpus=1),
        pod("shared", "1", "h3", "15", "15", "16", gpus=1),
        pod("big", "0", "h4", "21", "22", "42"),  # started again, elsewhere
        pod("cpu", "0", "h0", "10", "11", "12", gpus=0),
        pod("waited", "0", "", "10", "", "12"),
        pod("open", "0", "h5", "30", "31", ""),
        pod("blink", "0", "h6", "30", "31", "31"),
        pod("unlisted", "0", "h6", "32", "33", "35"),
        pod("spilled", "0", "h6", "36", "37", "40"),
    ]
)
JOBS = """\
job_name,reason,gmt_job_submitted,gmt_job_finished,job_max_running_time_minutes,priority,Unnamed: 6
big,"failed, pods: {""-1"":[""big-0""]}",2023/7/5 9:05,2023/7/5 9:50,120,1,
shared,,2023/7/16 2:53,2023/7/16 2:57,0,1,
open,,2023/7/5 9:29,2023/7/5 9:41,,9,
spilled,failed, badly,2023/7/5 9:35,2023/7/5 9:40,0,1
gone,,2023/7/5 9:00,,0,1,
"""
NINE = 1_688_547_600


def summary(trace):
    """In minutes."""
    return [
        ((job.submit_s - NINE) / 60, job.duration_s / 60, job.gpus, job.hosts, job.limit_s)
        for job in trace.jobs
    ]


@pytest.fixture
def folder(tmp_path):
    """The names mislead, since files are found by what is in them."""
    (tmp_path / "job.csv").write_text(WORKERS)
    (tmp_path / "other.gz").write_bytes(gzip.compress(JOBS.encode("utf-16")))
    (tmp_path / "README.md").write_text("# The trace\n\nSee gmt_pod_running for a start.\n")
    (tmp_path / "figure.png").write_bytes(b"\x89PNG\0")
    return tmp_path


def test_the_worker_file_alone(folder):
    trace = read_trace(folder / "job.csv")
    assert summary(trace) == [
        (10, 30, 16, 2, None),
        (15, 1, 2, 1, None),
        (32, 2, 8, 1, None),
        (36, 3, 8, 1, None),
    ]
    assert trace.skipped == {"no GPUs": 1, "never started": 1, "still running": 1, "no run time": 1}
    assert [job.line for job in trace.jobs] == [2, 5, 12, 13]


def test_the_job_file_adds_submissions_limits_and_missing_ends(folder):
    trace = read_trace(folder)
    assert summary(trace) == [
        (5, 30, 16, 2, 7200),
        (15, 1, 2, 1, None),  # it ran before the job file says that it was submitted
        (29, 10, 8, 1, None),
        (32, 2, 8, 1, None),
        (36, 3, 8, 1, None),
    ]
    assert trace.skipped == {"no GPUs": 1, "never started": 1, "no run time": 1, "no workers": 1}
    assert {job.priority for job in trace.jobs} == {None}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("job.csv", "", "has no worker file (with job_name and gmt_pod_running)"),
        ("other.gz", "", "has no job file"),
        ("README.md", WORKERS, "there are two worker files, README.md and job.csv"),
        ("job.csv", WORKERS.replace(",RES", ",R"), "job.csv: this Lingjun file has no column RES"),
        ("job.csv", WORKERS.replace("}", ""), 'job.csv: line 2: RES: \'{"cpu": "96"\' is not JSON'),
        ("job.csv", WORKERS.replace('"8"', '"x"'), "job.csv: line 3: RES: 'x' is not a number"),
        ("job.csv", WORKERS.replace('"8"', '"2000000"'), "line 2: 4,000,000 GPUs is past"),
        ("job.csv", WORKERS.replace(",cpu,", ",,"), "job.csv: line 8: job_name has no value"),
        ("job.csv", WORKERS.replace("\n1,", "\n1,x"), "have no job_name in common"),
        (
            "other.gz",
            JOBS.replace("7/16", "7/32"),
            "other.gz: line 3: gmt_job_submitted: '2023/7/32",
        ),
    ],
    ids=range(10),
)
def test_a_wrong_folder_is_refused(folder, name, text, message):
    (folder / name).write_text(text)
    with pytest.raises(InputError, match=re.escape(message)):
        read_trace(folder)


def test_the_published_rows(data):
    folder = data / "traces/lingjun-2023"
    trace = read_trace(folder)
    assert [(job.duration_s, job.gpus, job.hosts) for job in trace.jobs] == [(720, 48, 6)]
    assert trace.skipped == {"never started": 1, "no GPUs": 2, "no workers": 1}
    assert read_trace(folder / "worker-first-14-rows.csv").jobs == trace.jobs
    with pytest.raises(InputError, match="job file, which has no GPU counts; give the worker file"):
        read_trace(folder / "job-first-5-rows.csv")
