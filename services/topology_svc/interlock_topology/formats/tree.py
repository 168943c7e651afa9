"""Gives rates to a hierarchy that has none, as Slurm's files, host tables and node labels are."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from interlock_topology.errors import InputError
from interlock_topology.fabric import Fabric, FabricBuilder, Host, Switch
from interlock_topology.formats.reading import Notes
from interlock_topology.names import UniqueNames


@dataclass(frozen=True, slots=True)
class TreeHost:
    host: Host
    place: str  # in the file, for errors


@dataclass(frozen=True, slots=True)
class TreeSwitch:
    name: str
    tier: int
    children: Sequence[str]
    """Hosts at tier 1, and keys of other switches above it."""
    place: str


def switches_on_paths(
    hosts: Sequence[TreeHost], paths: Sequence[tuple[str, ...]], fold: Callable[[str], str] = str
) -> dict[str, TreeSwitch]:
    """A switch is its whole path from the top: `rack1` may well be in every zone."""
    first: dict[str, tuple[tuple[str, ...], str]] = {}
    children: dict[str, dict[str, None]] = {}
    for entry, path in zip(hosts, paths, strict=True):
        child = entry.host.name
        for depth in range(len(path), 0, -1):
            key = fold("\n".join(path[:depth]))
            first.setdefault(key, (path[:depth], entry.place))
            children.setdefault(key, {})[child] = None
            child = key
    uses = Counter(fold(path[-1]) for path, _ in first.values())
    return {
        key: TreeSwitch(
            path[-1] if uses[fold(path[-1])] == 1 else ".".join(path),
            len(paths[0]) - len(path) + 1,
            list(children[key]),
            place,
        )
        for key, (path, place) in first.items()
    }


def build_tree(
    hosts: Sequence[TreeHost], switches: Mapping[str, TreeSwitch], notes: Notes
) -> Fabric:
    """One link stands for all the cables between two nodes, since the file names none."""
    builder = FabricBuilder()
    unique = UniqueNames({entry.host.name for entry in hosts})
    names = {key: unique.claim(switch.name) for key, switch in switches.items()}
    leaves_of: dict[str, list[str]] = defaultdict(list)
    parents_of: dict[str, list[str]] = defaultdict(list)
    for key, switch in switches.items():
        for child in switch.children:
            (leaves_of if switch.tier == 1 else parents_of)[child].append(key)

    nics = notes.assumptions.nics_per_host
    notes.assume("nics_per_host", f"{nics} NICs a host" if nics else "one NIC a GPU")
    nic_gbps = notes.nic_gbps()
    ratios = _oversubscription(notes, max(switch.tier for switch in switches.values()))
    gbps_below: dict[str, float] = defaultdict(float)
    place = ""
    try:
        for key, switch in switches.items():
            place = switch.place
            builder.add_switch(Switch(names[key], switch.tier))
        for entry in hosts:
            place, host = entry.place, entry.host
            builder.add_host(host)
            leaves = leaves_of[host.name]
            for number, leaf in enumerate(leaves):
                gbps = (nics or host.gpus or 1) * nic_gbps / len(leaves)
                builder.add_link(host.name, f"net{number}", names[leaf], "", gbps)
                gbps_below[leaf] += gbps
        for key, switch in sorted(switches.items(), key=lambda item: item[1].tier):
            place, parents = switch.place, parents_of[key]
            for parent in parents:
                # A switch with nothing below it still has its cable.
                gbps = (gbps_below[key] or nic_gbps) / ratios[switch.tier - 1] / len(parents)
                builder.add_link(names[key], "", names[parent], "", gbps)
                gbps_below[parent] += gbps
    except InputError as error:
        raise error.at(place) from None
    return builder.build(notes.usable_fraction())


def _oversubscription(notes: Notes, tiers: int) -> list[float]:
    given = notes.assumptions.oversubscription or ()
    if len(given) >= tiers > 1:
        raise InputError(
            f"--oversubscription has {len(given)} ratios, but only {tiers - 1} of this fabric's "
            f"{tiers} tiers have uplinks"
        )
    ratios = [*given, *[1.0] * (tiers - 1 - len(given))]
    if tiers > 1:
        text = ", ".join(f"{ratio:g}:1 at tier {tier}" for tier, ratio in enumerate(ratios, 1))
        notes.assume("oversubscription", f"oversubscription of {text}")
    return ratios
