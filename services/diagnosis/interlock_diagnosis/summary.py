"""The figures of one file: nccl-tests output, or NCCL's topology XML."""

from typing import Any

from interlock_diagnosis.nccl_log import Log, Run, parse_log
from interlock_diagnosis.nccl_xml import Machine, looks_like_xml, parse_machine
from interlock_diagnosis.preflight.trials import noted_failure
from interlock_topology.errors import InputError
from interlock_topology.names import counted

_GRAVEST_FIRST = ("wrong_sums", "failed", "cut_short", "finished")


def summarise(text: str) -> dict[str, Any]:
    """It tells the kind of file from the content."""
    if not text.strip():
        raise InputError("the file is empty")
    log = parse_log(text)
    if log.runs:
        return _log(log)
    if looks_like_xml(text):
        return _machine(parse_machine(text))
    if failure := noted_failure(text):
        raise InputError(f"the run ended before nccl-tests printed anything ({failure})")
    raise InputError(
        "this is neither NCCL's topology XML nor what nccl-tests prints; "
        "an excerpt needs the table's header, with algbw and busbw"
    )


def _log(log: Log) -> dict[str, Any]:
    runs = log.runs
    warnings = []
    if not any(run.devices for run in runs):
        warnings.append("the log has no list of ranks")
    if unreadable := sum(run.table.unreadable for run in runs if run.table):
        warnings.append(f"{counted(unreadable, 'row')} left out, for want of a number under busbw")
    if any(run.rows and run.table and not run.table.checks_sums for run in runs):
        warnings.append("sums were not checked; nccl-tests does so with -c 1")
    peaks = [peak for run in runs if (peak := run.peak()) is not None]
    return {
        "kind": "nccl-tests",
        "status": min((run.status for run in runs), key=_GRAVEST_FIRST.index),
        "peak_busbw_gbytes": max(peaks, default=None),
        "ranks": max(len(run.devices) for run in runs) or None,
        "hosts": list(dict.fromkeys(host for run in runs for host in run.hosts)),
        "gpu_types": sorted({gpu for run in runs for gpu in run.gpus}),
        "nccl_messages": log.nccl_messages,
        "runs": list(map(_run, runs)),
        "warnings": warnings,
    }


def _run(run: Run) -> dict[str, Any]:
    mean = run.mean()
    return {
        "collective": run.collective,
        "version": run.version,
        "status": run.status,
        "failure": run.failure,
        "ranks": len(run.devices) or None,
        "rows": len(run.rows),
        "peak_busbw_gbytes": run.peak(),
        "peak_out_of_place_gbytes": run.peak(slice(0, 1)),
        "peak_in_place_gbytes": run.peak(slice(1, 2)),
        "mean_busbw_gbytes": None if mean is None else round(mean, 4),
        "printed_mean_busbw_gbytes": run.printed_average,
    }


def _machine(machine: Machine) -> dict[str, Any]:
    better = dict(machine.downgraded())
    return {
        "kind": "nccl-topology",
        "gpus": machine.count("gpu"),
        "nics": machine.count("nic"),
        "downgraded": [device.bus_id for device in machine.devices if device in better],
        "cpus": machine.elements["cpu"],
        "ports_by_mbps": {f"{mbps:.0f}": n for mbps, n in sorted(machine.ports_by_mbps.items())},
        "devices": [
            {
                "bus_id": device.bus_id,
                "kind": device.kind,
                "link": device.link,
                "expected_link": better.get(device, device).link,
            }
            for device in machine.devices
        ],
        "warnings": machine.warnings(),
    }
