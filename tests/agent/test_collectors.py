"""Statistics by priority, queue pairs and processes."""

import errno
import json
import os
import struct
import subprocess
import sys

import pytest
from agent.rig import Rig, push

from interlock_agent.linux.ethtool import Ethtool, PriorityCounters
from interlock_agent.linux.processes import Processes
from interlock_proto import terms
from interlock_proto.v1 import agent_pb2 as wire
from support.sysfs import write


class Driver:
    """Answers the three ioctls in the layouts of linux/ethtool.h."""

    def __init__(self):
        self.statistics = {"rx_packets": 1, "tx_global_pause": 2}
        for number in range(8):
            self.statistics |= {f"{way}_prio{number}_bytes": 5 for way in ("rx", "tx")}
        self.statistics |= {"rx_prio3_pause": 9, "tx_prio3_pause": 9, "rx_prio3_pause_duration": 9}

    def send(self, priority, gigabits):
        self.statistics[f"tx_prio{priority}_bytes"] += round(gigabits * 1e9 / 8)

    def __call__(self, interface, buffer):
        if interface != "eth0":
            raise OSError(errno.ENODEV, "No such device")
        count = len(self.statistics)
        match struct.unpack_from("I", buffer)[0]:
            case 0x37:
                struct.pack_into("I", buffer, 16, count)
            case 0x1B:
                names = map(str.encode, self.statistics)
                struct.pack_into("I" + "32s" * count, buffer, 8, count, *names)
            case 0x1D:
                struct.pack_into(f"=I{count}Q", buffer, 4, count, *self.statistics.values())


@pytest.fixture
def roce(sysfs):
    driver = Driver()
    sysfs.add("mlx5_0", link_layer="Ethernet")
    return Rig(sysfs, ethtool=Ethtool(driver), netdevs={"mlx5_0": "eth0"}), driver


def test_bytes_and_pauses_by_priority(roce):
    rig, driver = roce
    rig.push(push())
    driver.send(3, 20)
    driver.statistics |= {"rx_prio3_pause": 19, "rx_prio3_pause_duration": 500_009}
    driver.statistics = {"rx99_packets": 0} | driver.statistics  # a queue has been added
    rig.now += 2
    priorities = rig.report().nics[0].priorities
    lossless = priorities[3]
    assert [one.sent.mean_gbps for one in priorities] == pytest.approx([0, 0, 0, 10, 0, 0, 0, 0])
    assert (lossless.pauses_sent, lossless.pauses_received, lossless.paused_s) == (0, 10, 0.5)
    assert not priorities[2].HasField("pauses_received")


def test_priorities_tell_jobs_apart_and_show_strays(roce):
    rig, driver = roce
    rig.push(push(1, {3: None, 4: None}, unlimited_lane=wire.Lane(index=9, dscp=40, priority=5)))
    rates = {0: 0.5, 2: 7, 3: 30, 5: 30, 6: 30}
    rig.run(9, lambda seconds: [driver.send(n, gbps * seconds) for n, gbps in rates.items()])
    report = rig.report()
    assert [job.activity for job in report.jobs] == [wire.ACTIVITY_BUSY, wire.ACTIVITY_IDLE]
    assert [(s.where, round(s.mean_gbps)) for s in report.strays] == [("priority 2", 7)]


def test_the_traffic_of_a_job_that_has_left_is_no_stray(roce):
    rig, driver = roce
    rig.push(push(1, {3: None, 4: None}))
    rig.run(3, lambda seconds: driver.send(4, 90 * seconds))
    rig.push(push(2, {3: None}))
    rig.run(6)
    assert not rig.report().strays


def test_an_interface_that_is_missing_has_no_priorities():
    assert PriorityCounters(Ethtool(Driver()), "eth1").read() == {}


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can make a network namespace")
def test_the_real_kernel_gives_a_veths_statistics():
    program = """if True:
        import json, socket
        from interlock_agent.linux.ethtool import Ethtool, PriorityCounters
        tool = Ethtool()
        found = dict(zip(tool.names("left"), tool.values("left"), strict=True))
        assert tool.count("left") == len(found) > 1
        assert found["peer_ifindex"] == socket.if_nametoindex("right")
        print([PriorityCounters(tool, name).read() for name in ("left", "lo", "missing")])
    """
    script = 'ip link add left type veth peer name right && exec "$0" -c "$1"'
    command = ["unshare", "--net", "sh", "-c", script, sys.executable, program]
    assert subprocess.check_output(command, text=True) == "[{}, {}, {}]\n"


@pytest.fixture
def rdma(tmp_path, monkeypatch):
    """Sets what the `rdma` tool prints."""
    tool = tmp_path / "bin" / "rdma"
    write(tool, '#!/bin/sh\n[ "$*" = "-j resource show qp" ] && cat "$0.out"\n')
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tool.parent}:{os.environ['PATH']}")
    return lambda text: write(tool.with_suffix(".out"), text)


def queue_pair(pid, state="RTS", device="mlx5_0", comm="python"):
    return {"ifindex": 0, "ifname": device, "port": 1, "state": state, "pid": pid, "comm": comm}


def test_queue_pairs_by_owner(sysfs, rdma, tmp_path):
    kernel = {"ifname": "mlx5_0", "port": 1, "type": "GSI", "state": "RTS", "comm": "ib_core"}
    unbound = {"ifname": "mlx5_0", "state": "RESET", "pid": 7, "comm": "python"}
    elsewhere = queue_pair(8, device="mlx5_9")
    rdma(json.dumps([kernel, unbound, elsewhere, queue_pair(7), [queue_pair(7, "ERR")]]))
    write(tmp_path / "proc/7/environ", "A=b\0INTERLOCK_JOB_ID=j4\0")
    rig = Rig(sysfs.add("mlx5_0"), processes=Processes(tmp_path / "proc"))
    rig.push(push(1, {3: None, 4: None}))
    report = rig.report()
    assert [(o.pid, o.command, o.job, dict(o.states)) for o in report.nics[0].owners] == [
        (7, "python", "j4", {"RTS": 1, "ERR": 1}),
        (0, "ib_core", "", {"RTS": 1}),
    ]
    assert [job.running for job in report.jobs] == [False, True]
    rdma(json.dumps([queue_pair(9)]))
    assert [job.running for job in rig.report().jobs] == [True, True]


@pytest.mark.parametrize("output", ["", "[{", "null", '[1, {"port": "x"}, {"port": 1, "pid": -1}]'])
def test_output_that_makes_no_sense_has_no_queue_pairs(sysfs, rdma, output):
    rdma(output)
    rig = Rig(sysfs.add("mlx5_0"))
    rig.push(push())
    assert not rig.report().nics[0].owners


@pytest.mark.parametrize(("nics", "owners"), [(1, 64), (60, 0)])
def test_a_report_keeps_to_its_limits(sysfs, rdma, nics, owners):
    names = [f"d{number}" for number in range(nics)]
    many = [queue_pair(pid, device=name, comm="x" * 99) for name in names for pid in range(1, 71)]
    rdma(json.dumps(many))
    for name in names:
        sysfs.add(name)
    rig = Rig(sysfs)
    rig.push(push(nics=names))
    report = rig.report()
    assert (len(report.links), len(report.nics[0].owners)) == (nics, owners)
    assert report.ByteSize() < terms.MAX_MESSAGE_BYTES


def test_real_processes_are_found_by_their_environment():
    environments = [{"INTERLOCK_JOB_ID": "mine"}, {"SLURM_JOB_ID": "41"}, {"SLURM_JOB_ID": "4"}]
    children = [
        subprocess.Popen(["/bin/sh", "-c", "echo; read x"], env=env, stdin=-1, stdout=-1)
        for env in environments
    ]
    for child in children:
        child.stdout.readline()
    processes, jobs = Processes(), ["mine", "slurm-41-r1", "slurm-411"]
    found = [processes.jobs_by_pid(jobs) for _ in range(4)][-1]
    for child in children:
        child.communicate()
    assert [found[child.pid] for child in children] == ["mine", "slurm-41-r1", ""]
    assert not any(processes.jobs_by_pid(jobs).values())
