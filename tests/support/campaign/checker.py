"""Judges the history of a fault campaign: python checker.py HISTORY

It reads that file alone and imports only the standard library, so it shares no mistake with the
product. The final event log claims one order for everything that happened. The checks hold that
order against the rules, and against what clients, watchers and agents saw at the time.
"""

import json
import math
import sys
from bisect import bisect_left
from collections import defaultdict
from itertools import accumulate, pairwise
from typing import NamedTuple

STATE_AFTER = {"job.queued": "queued", "job.admitted": "admitted", "job.released": "released"}
LIVES = (
    ["queued"],
    ["queued", "released"],
    ["queued", "admitted"],
    ["queued", "admitted", "released"],
    ["admitted"],
    ["admitted", "released"],
)
FIXED_ONCE_SET = ("gpus", "submitted_at", "admitted_at", "released_at", "hosts", "gpu_indices")
ROUNDING = 1e-6


class Span(NamedTuple):
    """The sequence numbers of the first and the last event after which something was true."""

    first: int
    last: float


class History:
    def __init__(self, entries):
        self._entries = list(entries)
        [self.fabric], [self.final] = self.of("fabric"), self.of("final")
        self.operations = self.of("operation")
        self.log = self.final["events"]
        self.jobs = {f"job:{job['id']}": job for job in self.final["jobs"]}

        # A job's value is its state, or None before it exists. A link's is its rate.
        self.timelines = defaultdict(lambda: [(0, None)])
        for link in self.fabric["links"]:
            self.timelines[f"link:{link['id']}"] = [(0, link["gbps"])]
        for event in self.log:
            if event["kind"] in STATE_AFTER or event["kind"] == "link.changed":
                value = STATE_AFTER.get(event["kind"]) or event["details"]["gbps"]
                self.timelines[event["subjects"][0]].append((event["sequence"], value))
        self._spans = {}
        for subject, timeline in self.timelines.items():
            for (since, value), (until, _) in pairwise([*timeline, (math.inf, None)]):
                first, _ = self._spans.get((subject, value), (since, None))
                self._spans[subject, value] = Span(first, until - 1)

    @classmethod
    def read(cls, path):
        with open(path) as lines:
            return cls(map(json.loads, lines))

    def of(self, *types):
        return [entry for entry in self._entries if entry["type"] in types]

    def span_of_answer(self, operation):
        """When the answer was true. None if it never was, or says nothing."""
        subject, answer = operation["subject"], operation["answer"]
        if operation["status"] == 404:
            return self._spans.get((subject, None), Span(0, math.inf))
        if operation["outcome"] == "ok":
            return self._spans.get((subject, answer.get("state") or answer["gbps"]))
        return None

    def event_asked_for(self, operation):
        """The sequence number of the change that it asked for, if the log has that."""
        subject = operation["subject"]
        if operation["kind"] == "submit":
            return next((sequence for sequence, state in self.timelines[subject] if state), None)
        wanted = "released" if operation["kind"] == "release" else operation["body"]["gbps"]
        span = self._spans.get((subject, wanted))
        return span and span.first


def is_change(operation):
    return operation["kind"] != "read"


def named(operation):
    return f"the {operation['kind']} of {operation['subject']} at {operation['called']:.3f} s"


def gpus_of(job):
    by_host = zip(job["hosts"], job["gpu_indices"], strict=True)
    return [f"{host}/{index}" for host, indices in by_host for index in indices]


def decisions_are_kept(history):
    for operation in history.operations:
        if operation["outcome"] != "ok":
            continue
        answer, job = operation["answer"], history.jobs.get(operation["subject"])
        if is_change(operation) and not history.event_asked_for(operation):
            yield f"{named(operation)} was acknowledged, and is not in the log"
        elif not history.span_of_answer(operation):
            yield f"{named(operation)} was answered with what the log never held"
        elif job:
            for field in FIXED_ONCE_SET:
                if answer[field] and answer[field] != job[field]:
                    yield f"{named(operation)} gave {field} {answer[field]}, now {job[field]}"


def log_matches_jobs(history):
    for expected, event in enumerate(history.log, 1):
        if event["sequence"] != expected:
            yield f"the log has event {event['sequence']} in place of {expected}"
            break
    logged = {subject for subject in history.timelines if subject.startswith("job:")}
    for subject in sorted(logged | history.jobs.keys()):
        life = [state for _, state in history.timelines[subject] if state]
        state = history.jobs[subject]["state"] if subject in history.jobs else None
        if life and life not in LIVES:
            yield f"{subject} was {', then '.join(life)}"
        elif state != (life[-1] if life else None):
            yield f"{subject} is {state or 'missing'}, but the log has it as {life}"


def no_gpu_is_held_twice(history):
    """By the log, and again by clients' own clocks, in case the log hides a second leader."""
    by_log = {}
    for subject, job in history.jobs.items():
        at = {state: sequence for sequence, state in reversed(history.timelines[subject])}
        if "admitted" in at:
            by_log[subject] = at["admitted"], at.get("released", math.inf), gpus_of(job)
    yield from overlaps(by_log, "at event {}")

    told, let_go = {}, defaultdict(lambda: math.inf)
    for operation in sorted(history.operations, key=lambda one: one["returned"]):
        subject, answer = operation["subject"], operation["answer"]
        if operation["kind"] == "release":
            let_go[subject] = min(let_go[subject], operation["called"])
        elif operation["outcome"] == "ok" and answer.get("state") == "admitted":
            told.setdefault(subject, (operation["returned"], gpus_of(answer)))
    by_clock = {subject: (since, let_go[subject], gpus) for subject, (since, gpus) in told.items()}
    yield from overlaps(by_clock, "at {:.3f} s, as their clients were told")


def overlaps(tenures, when):
    holders = {}
    for job, (since, until, gpus) in sorted(tenures.items(), key=lambda item: item[1]):
        for gpu in gpus if since < until else ():
            held_until, holder = holders.get(gpu, (-math.inf, None))
            if since < held_until:
                yield f"{holder} and {job} both held GPU {gpu} {when.format(since)}"
            holders[gpu] = max((held_until, holder), (until, job))


def no_admission_overbooks_a_cut(history):
    """A slower link may leave a cut overbooked. A job that starts or is raised there may not."""
    cuts = cuts_of(history.fabric)
    usable = history.fabric.get("usable_fraction", 1)
    rates = {f"link:{link['id']}": link["gbps"] for link in history.fabric["links"]}
    submissions = (one for one in history.operations if one["kind"] == "submit")
    requests = {one["subject"]: one["body"] for one in submissions if one["outcome"] != "refused"}
    loads = {}
    for event in history.log:
        kind, subject, details = event["kind"], event["subjects"][0], event["details"]
        if kind == "link.changed":
            rates[subject] = details["gbps"]
        elif kind == "job.released":
            loads.pop(subject, None)
        elif kind in ("job.admitted", "job.raised") and subject in requests:
            hosts = details.get("hosts") or history.jobs[subject]["hosts"]
            per_host = details["gbps"] * requests[subject]["gpus"] / len(hosts)
            profile = requests[subject].get("profile", "collective")
            loads[subject] = {
                inside: per_host * crossings(profile, [host in inside for host in hosts])
                for inside in cuts
            }
            for inside, links in cuts.items():
                booked = sum(load[inside] for load in loads.values())
                capacity = usable * sum(rates[link] for link in links)
                if loads[subject][inside] and booked > capacity * (1 + ROUNDING):
                    yield (
                        f"event {event['sequence']}, for {subject}, books {booked:g} of "
                        f"{capacity:g} Gbit/s on {', '.join(links)}"
                    )


def cuts_of(fabric):
    """The links that leave each domain, by its hosts. For fabrics without rails."""
    hosts = {host["name"] for host in fabric["hosts"]}
    tier = dict.fromkeys(hosts, 0) | {one["name"]: one["tier"] for one in fabric["switches"]}
    domain_of = {node: frozenset([node]) for node in tier}
    cuts = {}
    for level in range(1, max(tier.values())):
        for link in fabric["links"]:
            if max(tier[link["a"]], tier[link["b"]]) == level:
                joined = domain_of[link["a"]] | domain_of[link["b"]]
                domain_of |= dict.fromkeys(joined, joined)
        for domain in {domain_of[host] for host in hosts}:
            cuts[domain & hosts] = [
                f"link:{link['id']}"
                for link in fabric["links"]
                if (link["a"] in domain) != (link["b"] in domain)
            ]
    return cuts


def crossings(profile, inside):
    """A job's load on a cut, in units of one host's rate. `inside` is in rank order."""
    hosts, within = len(inside), sum(inside)
    if within in (0, hosts):
        return 0
    if profile == "collective":
        return sum(here and not after for here, after in pairwise([*inside, inside[0]]))
    if profile == "point_to_point":
        return sum(here != after for here, after in pairwise(inside)) / 2
    return within * (hosts - within) / (hosts - 1)


def real_time_order_holds(history):
    """Whatever anyone had seen before a call comes before that call in the log."""
    spans = [(one, span) for one in history.operations if (span := history.span_of_answer(one))]
    sightings = [(one["returned"], span.first) for one, span in spans]
    sightings += [(one["at"], one["event"]["sequence"]) for one in history.of("watched")]
    sightings.sort()
    times = [at for at, _ in sightings]
    furthest = [0, *accumulate((sequence for _, sequence in sightings), max)]

    def seen_before(operation):
        return furthest[bisect_left(times, operation["called"])]

    # The one promised exception: a leader without its database reads on, though replaced.
    splits = [one for one in history.of("fault") if one["cuts_database"] and one["new_epoch"]]

    def may_be_stale(operation):
        return not is_change(operation) and any(
            operation["called"] < split["ended"] and split["began"] < operation["returned"]
            for split in splits
        )

    for operation, span in spans:
        if span.last < (seen := seen_before(operation)) and not may_be_stale(operation):
            yield f"{named(operation)} missed event {span.last + 1}, though {seen} had been seen"

    first_asker = {}
    for operation in sorted(history.operations, key=lambda one: one["called"]):
        if is_change(operation) and operation["outcome"] != "refused":
            first_asker.setdefault(history.event_asked_for(operation), operation)
    for subject, (_, *changes) in history.timelines.items():
        for number, (sequence, value) in enumerate(changes):
            if asker := first_asker.get(sequence):
                if sequence <= (seen := seen_before(asker)):
                    yield f"{named(asker)} is event {sequence}, though {seen} had been seen"
            elif value != "admitted" or number == 0:  # only the queue acts unasked
                yield f"nobody asked for event {sequence}, which makes {subject} {value}"


def watches_follow_the_log(history):
    log = {event["sequence"]: event for event in history.log}
    cursors = defaultdict(int)
    for entry in history.of("watched"):
        watcher, event = entry["watcher"], entry["event"]
        if event["sequence"] != cursors[watcher] + 1:
            yield f"{watcher} got event {event['sequence']} after {cursors[watcher]}"
        if event != log.get(event["sequence"]):
            yield f"{watcher} got an event {event['sequence']} that the log does not have"
        cursors[watcher] = event["sequence"]


def agents_never_go_back(history):
    """By the version that each says it follows, and by the ceilings that its NICs were given."""
    newest, followed, in_force = {}, {}, {}
    for entry in history.of("push", "follow", "ceiling"):
        host, at = entry["host"], entry["at"]
        if entry["type"] == "push":
            if host not in newest or entry["version"] >= newest[host]["version"]:
                newest[host] = entry
        elif entry["type"] == "follow":
            if entry["version"] < followed.get(host, []):
                yield f"{host} went from {followed[host]} back to {entry['version']} at {at:.3f} s"
            followed[host] = entry["version"]
        else:
            nic, gbps, push = entry["nic"], entry["gbps"], newest[host]
            allowed = push["ceilings"].get(nic), push["fallbacks"].get(nic)
            if gbps not in (*allowed, in_force.get((host, nic))):
                yield f"{host} set {nic} to {gbps} at {at:.3f} s, against {push['version']}"
            in_force[host, nic] = gbps


def cluster_converges(history):
    """The campaign ends by releasing every job and submitting one that needs every GPU."""
    final = history.final
    if len(final["leaders"]) != 1:
        yield f"the leaders at the end are {final['leaders']}"
    for name in final["not_ready"]:
        yield f"{name} is not ready at the end"
    live = [job for job in final["jobs"] if job["state"] != "released"]
    if [job["state"] for job in live] != ["admitted"]:
        yield f"the jobs at the end are { {job['id']: job['state'] for job in live} }"

    last_change = max(timeline[-1][0] for timeline in history.timelines.values())
    cursors = {entry["watcher"]: entry["event"]["sequence"] for entry in history.of("watched")}
    for watcher in final["watchers"]:
        if cursors.get(watcher, 0) < last_change:
            yield f"{watcher} never got event {last_change}"

    pushes = {(push["host"], *push["version"]): push for push in history.of("push")}
    followed = {entry["host"]: entry["version"] for entry in history.of("follow")}
    in_force = defaultdict(dict)
    for entry in history.of("ceiling"):
        in_force[entry["host"]][entry["nic"]] = entry["gbps"]
    for host in (host["name"] for host in history.fabric["hosts"]):
        push = pushes.get((host, *followed.get(host, ())))
        ceilings = {nic: gbps for nic, gbps in in_force[host].items() if gbps}
        if not push or push["version"][0] != final["epoch"] or push["provisional"]:
            yield f"{host} does not follow a settled push of epoch {final['epoch']}"
        elif push["jobs"] != [job["id"] for job in live if host in job["hosts"]]:
            yield f"{host} is left with the jobs {push['jobs']}"
        elif ceilings != push["ceilings"]:
            yield f"{host} is left with the ceilings {ceilings}, for {push['ceilings']}"


def nothing_breaks(history):
    for entry in history.of("trouble"):
        yield f"{entry['what']}, at {entry['at']:.3f} s"
    for operation in history.operations:
        if operation["outcome"] == "unknown" and operation["status"] not in (None, 503):
            yield f"{named(operation)} was answered {operation['status']}"


CHECKS = (
    decisions_are_kept,
    log_matches_jobs,
    no_gpu_is_held_twice,
    no_admission_overbooks_a_cut,
    real_time_order_holds,
    watches_follow_the_log,
    agents_never_go_back,
    cluster_converges,
    nothing_breaks,
)


def violations(history):
    """By the name of each check that fails."""
    return {check.__name__: found for check in CHECKS if (found := list(check(history)))}


def verdict(found):
    lines = []
    for name in (check.__name__ for check in CHECKS):
        failures = found.get(name, [])
        lines.append(f"{name}: {f'FAILED, {len(failures)} in all' if failures else 'ok'}")
        lines += [f"    {failure}" for failure in failures[:5]]
    return "\n".join(lines)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    found = violations(History.read(sys.argv[1]))
    print(verdict(found))
    sys.exit(bool(found))
