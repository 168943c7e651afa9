"""What goes on in a generated campus: jobs that come and go, links that fail, and two probes."""

import itertools
import math
import random
import re
import time
from collections import Counter, deque

RACK_HOSTS, ZONE_HOSTS, JOB_HOSTS = 32, 512, 8
PROBE_HOSTS = 256
NOMINAL_GBPS = 400

_TENANTS = [f"t{priority}" for priority in range(4)]
_FAULTS_AT_ONCE = 10
_PROBE_UPLINKS_UP = 10
_QUIET_S = 2.5
_LONGEST_WAIT_S = 15


class Background:
    """Jobs of 8 hosts, scattered as by a scheduler that sees no links.

    Those in the second and third zones span both, and contend for their uplinks.
    """

    def __init__(self, deployment, parts, hosts, links):
        """`hosts` are all but the probes'."""
        self._call, self._parts, self._rng = deployment.call, parts, random.Random(0)
        self._hosts = hosts
        self._uplinks = [link for link in links if re.match(r"spine[23]-r\d.*--core", link)]
        second = ZONE_HOSTS - PROBE_HOSTS
        edges = 0, second, *range(second + 2 * ZONE_HOSTS, len(hosts) + 1, ZONE_HOSTS)
        groups = (self._shuffled(hosts[first:end]) for first, end in itertools.pairwise(edges))
        order = list(itertools.chain.from_iterable(groups))
        self._places = [order[at : at + JOB_HOSTS] for at in range(0, len(order), JOB_HOSTS)]
        self._ids, self._jobs = itertools.count(), {}
        self.done = Counter()

    def fill(self):
        for priority, tenant in enumerate(_TENANTS):
            self._call("PUT", f"/v1/tenants/{tenant}", priority=priority)
        for place in range(len(self._places)):
            self._submit(place)

    def churn(self, stopped, per_s):
        """So many times a second a job is replaced. Half as often a NIC fails, or an uplink."""
        repairs = deque()
        began = time.monotonic()
        for number in itertools.count():
            if stopped.wait(began + number / per_s - time.monotonic()):
                return
            place = self._rng.randrange(len(self._places))
            self._call("DELETE", f"/v1/jobs/{self._jobs[place]}")
            self._submit(place)
            self.done["jobs replaced"] += 1
            if number % 2 == 0:
                repairs.append(self._fail_nic() if number % 4 else self._fail_uplink())
                if len(repairs) > _FAULTS_AT_ONCE:
                    repairs.popleft()()

    def _submit(self, place):
        self._jobs[place] = job = f"job{next(self._ids)}"
        self._call(
            "POST",
            "/v1/jobs",
            id=job,
            tenant=self._rng.choice(_TENANTS),
            gpus=8 * JOB_HOSTS,
            hosts=self._places[place],
            profile=self._rng.choice(["collective", "all_to_all", "point_to_point"]),
            gbps=self._rng.randrange(10, 50),
        )

    def _fail_nic(self):
        """Returns its repair."""
        host = self._rng.choice(self._hosts)
        self._parts.ask("set_link", host, self._rng.choice([0, 100]))
        self.done["NIC faults"] += 1
        return lambda: self._parts.ask("set_link", host, NOMINAL_GBPS)

    def _fail_uplink(self):
        path = f"/v1/links/{self._rng.choice(self._uplinks)}"
        self._call("PATCH", path, gbps=0)
        self.done["uplink faults"] += 1
        return lambda: self._call("PATCH", path, gbps=NOMINAL_GBPS)

    def _shuffled(self, items):
        return self._rng.sample(items, len(items))


class Probes:
    """Two jobs in the first eight racks, which contend with each other and with no other job."""

    def __init__(self, deployment, parts, hosts, links):
        self._call, self._parts, self._hosts = deployment.call, parts, hosts
        self._uplinks = [link for link in links if re.match(r"leaf1-r0\b.*--spine", link)]
        self._numbers = itertools.count()
        self.delays_ms = {"A NIC slows": [], "An uplink is set down": []}
        """For each trial, to each agent whose ceiling must fall. Infinite if it did not."""

    def fill(self):
        self._parts.ask("watch", ["probe0", "probe1"], self._hosts)
        for link in self._uplinks[_PROBE_UPLINKS_UP:]:
            self._call("PATCH", f"/v1/links/{link}", gbps=0)
        for number in range(2):
            hosts = self._hosts[number::2]
            job = {"id": f"probe{number}", "tenant": _TENANTS[0], "gpus": 8 * len(hosts)}
            job = self._call("POST", "/v1/jobs", **job, hosts=hosts, profile="all_to_all", gbps=90)
            assert job["state"] == "admitted", job

    def try_one(self):
        number = next(self._numbers)
        self._wait_for_quiet()
        if number % 2:
            path = f"/v1/links/{self._uplinks[number // 2 % _PROBE_UPLINKS_UP]}"
            began = time.monotonic()
            self._call("PATCH", path, gbps=0)
            self._time("An uplink is set down", began, self._hosts)
            self._call("PATCH", path, gbps=NOMINAL_GBPS)
        else:
            host = self._hosts[number % len(self._hosts)]
            began = max(self._parts.ask("set_link", host, 40))
            self._time("A NIC slows", began, self._hosts[::2])
            self._parts.ask("set_link", host, NOMINAL_GBPS)

    def _wait_for_quiet(self):
        """A repair raises ceilings in steps."""
        give_up_at, moved_at = time.monotonic() + _LONGEST_WAIT_S, math.inf
        while time.monotonic() < min(moved_at + _QUIET_S, give_up_at):
            time.sleep(_QUIET_S + random.uniform(0, 0.1))  # or each would meet the tick alike
            moved_at = max(self._parts.ask("forget_cuts"))

    def _time(self, name, began, hosts):
        cut_at = {}
        while not cut_at.keys() >= set(hosts) and time.monotonic() < began + _LONGEST_WAIT_S:
            time.sleep(0.25)
            cut_at = {host: at for part in self._parts.ask("cuts") for host, at in part.items()}
        self.delays_ms[name].append([(cut_at.get(host, math.inf) - began) * 1000 for host in hosts])
