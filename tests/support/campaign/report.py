"""What a history holds, in figures."""

from collections import Counter, defaultdict

import numpy as np

OUTCOMES = ("ok", "refused", "unknown")


def effective_faults(history):
    return [fault for fault in history.of("fault") if fault["took_effect"]]


def exercised(history):
    """Without these, some check would pass for want of anything to see."""
    kinds = Counter(event["kind"] for event in history.log)
    waits = Counter(e["details"]["code"] for e in history.log if e["kind"] == "job.queued")
    return {
        "admissions": kinds["job.admitted"],
        "waits for GPUs": waits["gpus"],
        "waits for bandwidth": waits["bandwidth"],
        "events watched": len(history.of("watched")),
        "ceilings set": sum(bool(entry["gbps"]) for entry in history.of("ceiling")),
        "epochs that agents followed": len({entry["version"][0] for entry in history.of("follow")}),
    }


def older_pushes(history):
    """Those that reached an agent which had heard from a later leader."""
    newest, count = Counter(), 0
    for push in history.of("push"):
        count += push["version"][0] < newest[push["host"]]
        newest[push["host"]] = max(newest[push["host"]], push["version"][0])
    return count


def fault_table(history):
    tried, effective = history.of("fault"), effective_faults(history)

    def row(title, kinds):
        own = [fault for fault in effective if fault["kind"] in kinds]
        in_vain = sum(fault["kind"] in kinds for fault in tried) - len(own)
        return title, len(own), in_vain, sum(fault["new_leader"] for fault in own)

    kinds = sorted({fault["kind"] for fault in tried})
    rows = [*(row(kind, [kind]) for kind in kinds), row("all", kinds)]
    return table(("Fault", "Took effect", "Did not", "Changed the leader"), rows)


def operation_table(history):
    counts = Counter((one["kind"], one["outcome"]) for one in history.operations)
    kinds = sorted({kind for kind, _ in counts})
    rows = [(kind, *(counts[kind, outcome] for outcome in OUTCOMES)) for kind in kinds]
    return table(("Operation", *OUTCOMES), rows)


def failovers(history):
    seconds = defaultdict(list)
    for fault in history.of("fault"):
        if fault["failover_s"]:
            seconds[fault["kind"]].append(fault["failover_s"])
    return dict(sorted(seconds.items()))


def time_table(seconds_by_name):
    rows = [
        (name, len(seconds), *(f"{s:.2f} s" for s in np.percentile(seconds, [50, 99, 100])))
        for name, seconds in seconds_by_name.items()
    ]
    return table(("To the next decision", "Samples", "p50", "p99", "Longest"), rows)


def table(header, rows):
    cells = [header, *([f"{c:,}" if isinstance(c, int) else c for c in row] for row in rows)]
    first, *others = (max(map(len, column)) for column in zip(*cells, strict=True))
    return "\n".join(
        "  ".join([title.ljust(first), *map(str.rjust, rest, others)]) for title, *rest in cells
    )
