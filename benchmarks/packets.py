"""Two tenants' TCP through one real bottleneck, with Interlock and without. Needs root.

Rates are whole Ethernet frames, counted at the receivers. A figure is a phase's mean, without the
seconds that it is given to settle.
"""

import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from support.bottleneck import TENANTS, TOOLS, bottleneck, kernel_ceilings
from support.namespaces import why_not
from support.server import eventually

PLOT = Path(__file__).parents[1] / "docs/images/packets.svg"
LINK_GBPS = 0.4
SAMPLE_S = 0.2
HIGH, LOW = (TENANTS[name].guarantee * LINK_GBPS for name in ("high", "low"))
COLOURS = {"high": "#0072b2", "low": "#e69f00"}


class Phase(NamedTuple):
    name: str
    link_gbps: float = LINK_GBPS
    low_sends: bool = True
    server_runs: bool = True
    seconds: float = 8
    settles_s: float = 2


PHASES = (
    ALONE := Phase("high alone", low_sends=False),
    SHARED := Phase("both send"),
    IDLE := Phase("low idle", low_sends=False, settles_s=3),
    RESUMED := Phase("low resumes"),
    HALVED := Phase("link halves", LINK_GBPS / 2),
    KILLED := Phase("server killed", LINK_GBPS / 2, server_runs=False, seconds=16, settles_s=12),
    REPAIRED := Phase("link repaired", server_runs=False),
)


class Run:
    """One pass through the phases."""

    def __init__(self, network, interlock):
        self.times, self.began = [], {}
        self.gbits = {name: [] for name in TENANTS}
        self.ceilings = {}  # the kernel's, at the end of each phase
        start = time.monotonic()
        for phase in PHASES:
            self.began[phase] = time.monotonic() - start
            enter(phase, network, interlock)
            while (now := time.monotonic() - start) < self.began[phase] + phase.seconds:
                self.times.append(now)
                for name, total in network.received_gbits().items():
                    self.gbits[name].append(total)
                time.sleep(SAMPLE_S)
            self.ceilings[phase] = {name: network.ceiling(name) for name in TENANTS}

    def rates(self, name):
        return np.array(self.times[1:]), np.diff(self.gbits[name]) / np.diff(self.times)

    def mean(self, phase, name):
        window = self.began[phase] + np.array([phase.settles_s, phase.seconds - SAMPLE_S])
        return float(np.diff(np.interp(window, self.times, self.gbits[name]))[0] / np.ptp(window))

    def seconds_until(self, phase, name, gbps):
        times, rates = self.rates(name)
        reached = times[(times > self.began[phase] + SAMPLE_S / 2) & (rates >= gbps)]
        return min(reached, default=np.inf) - self.began[phase]


def enter(phase, network, interlock):
    if interlock and phase in (ALONE, SHARED):
        interlock.submit("high" if phase is ALONE else "low")
    if interlock and phase is KILLED:
        interlock.server.stop()
    network.set_link(phase.link_gbps)
    if interlock and phase.server_runs:
        interlock.report_link(phase.link_gbps)
    network.send("high")
    if phase.low_sends:
        network.send("low")
    elif phase is not ALONE:
        network.pause("low")


def timeline(managed):
    with (
        tempfile.TemporaryDirectory() as folder,
        bottleneck(LINK_GBPS, managed and Path(folder)) as testbed,
    ):
        return Run(*testbed)


def top_speeds(pairs):
    """Of a job alone with no bottleneck, through the agent's qdisc and then the kernel's default.

    The processor is the limit, and its speed drifts, so the two take turns on the same flows.
    """
    with (
        tempfile.TemporaryDirectory() as folder,
        bottleneck(LINK_GBPS, Path(folder)) as (network, interlock),
    ):
        network.remove_limits()
        network.send("high")
        for number in range(pairs):
            interlock.submit("high", f"job{number}")
            shaped = network.rates(0.5)["high"]
            interlock.server.release(f"job{number}")
            eventually(lambda: not kernel_ceilings(network.hosts["a1"], "eth0"))
            yield shaped, network.rates(0.5)["high"]


def report(ours, baseline):
    """Returns whether every target is met."""
    met = []

    def row(title, phase, name, whole, least=None, most=np.inf):
        rate, without = ours.mean(phase, name), baseline.mean(phase, name)
        verdict = "no target"
        if least is not None:
            met.append(least <= rate / whole <= most)
            target = f"{least:.0%} or more" if most == np.inf else f"{least:.0%} to {most:.0%}"
            verdict = f"target {target}: {'met' if met[-1] else 'MISSED'}"
        print(
            f"{phase.name + ':':15}{name:5}{rate * 1000:4.0f} Mbit/s, {rate / whole:6.1%} of "
            f"{title:15} baseline {without * 1000:3.0f} ({without / whole:4.0%}); {verdict}"
        )

    row("no agent's;", ALONE, "high", baseline.mean(ALONE, "high"), 0.99)
    for phase in (SHARED, RESUMED, HALVED):
        for name in TENANTS:
            row("its ceiling;", phase, name, ours.ceilings[phase][name], 0.95, 1.05)
    row("the link;", IDLE, "high", LINK_GBPS, 0.9)
    row("its guarantee;", HALVED, "high", HIGH, 0.95)
    row("its guarantee;", KILLED, "high", HIGH)
    row("its guarantee;", REPAIRED, "high", HIGH, 0.95)
    row("its guarantee;", REPAIRED, "low", LOW, 0.95)
    lent_s = ours.seconds_until(IDLE, "high", 0.9 * LINK_GBPS)
    recalled_s = ours.seconds_until(RESUMED, "low", 0.95 * LOW)
    print(
        f"In samples of {SAMPLE_S} s: high has 90% of the link {lent_s:.1f} s after low stops; "
        f"low has 95% of its guarantee {recalled_s:.1f} s after it resumes"
    )
    return all(met)


def draw(ours, baseline, file):
    figure = Figure(figsize=(9, 5.2), layout="constrained")
    panels = figure.subplots(2, sharex=True, sharey=True)
    for axes, run, title in zip(panels, (ours, baseline), ("With", "Without"), strict=True):
        edges = [*run.began.values(), run.times[-1]]
        capacity = [phase.link_gbps * 1000 for phase in PHASES]
        axes.stairs(capacity, edges, fill=True, color="0.93", label="the link")
        for name, tenant in TENANTS.items():
            times, rates = run.rates(name)
            label = f"{name} priority, {tenant.flows} flows"
            axes.plot(times, rates * 1000, color=COLOURS[name], linewidth=1.4, label=label)
            axes.axhline(tenant.guarantee * LINK_GBPS * 1000, color=COLOURS[name], linestyle=":")
        for phase, began in run.began.items():
            axes.axvline(began, color="0.75", linewidth=0.6)
            if run is ours or phase is not KILLED:
                axes.text(began + 0.4, 425, phase.name, fontsize=9)
        axes.set(ylabel="Mbit/s", xlim=(0, edges[-1]), ylim=(0, 460))
        axes.set_title(f"{title} Interlock", loc="left", fontweight="bold")
        axes.spines[["top", "right"]].set_visible(False)
    panels[1].set_xlabel("seconds")
    panels[1].plot([], [], color="0.3", linestyle=":", label="guarantees")
    legend = panels[1].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=4, frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "interlock"}):
        figure.savefig(file, metadata={"Date": None})


@click.command(help=__doc__)
@click.option("--plot", type=click.Path(dir_okay=False, path_type=Path), default=PLOT)
@click.option("--pairs", type=click.IntRange(1), default=40, help="Of turns at top speed.")
def main(plot, pairs):
    if reason := why_not(*TOOLS):
        raise click.ClickException(reason)
    ours, baseline = timeline(managed=True), timeline(managed=False)
    met = report(ours, baseline)
    draw(ours, baseline, plot)
    shaped, plain = np.transpose(list(top_speeds(pairs)))
    lower, median, upper = np.percentile(shaped / plain, [25, 50, 75])
    print(
        f"Alone with no bottleneck: {np.median(shaped):.1f} Gbit/s through the agent's qdisc and "
        f"{np.median(plain):.1f} without; by pairs {median:.1%} "
        f"(quartiles {lower:.1%} and {upper:.1%})"
    )
    if not met:
        raise click.ClickException("a target was missed")


main()
