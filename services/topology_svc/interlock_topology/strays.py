"""Telling a miscabled link from the design.

Read literally, one cable in the wrong rack joins two racks into one and hides both their cuts.
So each member (a host, or a lower domain) gets a home: the group of switches that takes most of
its links. Its links to another member's home are strays.
"""

from collections import Counter, defaultdict
from itertools import combinations

import numpy as np

from interlock_topology.arrays import Bools, Floats, Ints, components, run_starts, sum_by

# Past either limit the cabling is irregular by design, and is read literally.
_MAX_STRAY_SHARE = 0.25
_MAX_PAIRS_PER_LINK = 64
_NO_HOME = -1


def find_strays(member: Ints, switch: Ints, min_home_share: float) -> Bools:
    """Which of the links (member, switch) are strays.

    A member has strays only if at least `min_home_share` of its links go to its home.
    """
    none = np.zeros(len(member), dtype=bool)
    if not len(member):
        return none
    member = np.unique(member, return_inverse=True)[1]
    switch = np.unique(switch, return_inverse=True)[1]
    group_of_switch = _group_switches(member, switch)
    if group_of_switch is None:
        return none
    group = group_of_switch[switch]
    home, home_share = _homes(member, group, crowd=np.bincount(switch)[switch])
    settled = (home != _NO_HOME) & (home_share >= min_home_share)
    stray: Bools = settled[member] & (group != home[member]) & np.isin(group, home)
    members = len(home)
    island = components(members + len(group_of_switch), member, members + switch)[member]
    links = np.bincount(island)
    strays = np.bincount(island[stray], minlength=len(links))
    return stray & (strays <= _MAX_STRAY_SHARE * links)[island]


def _group_switches(member: Ints, switch: Ints) -> Ints | None:
    """Groups the switches that share most of their members. None if nothing can be a stray."""
    width = member.max() + 1
    pair_switch, pair_member = np.divmod(np.unique(switch * width + member), width)
    kinds: dict[tuple[int, ...], int] = {}  # switches with the same members are of one kind
    kind_of_switch = [
        kinds.setdefault(tuple(members.tolist()), len(kinds))
        for members in np.split(pair_member, run_starts(pair_switch)[1:-1])
    ]
    kinds_of_member = defaultdict(list)
    for members, kind in kinds.items():
        for one in members:
            kinds_of_member[one].append(kind)
    mixed = Counter(tuple(own) for own in kinds_of_member.values() if len(own) > 1)
    if not mixed or sum(len(own) ** 2 for own in mixed) > _MAX_PAIRS_PER_LINK * len(member):
        return None
    shared: Counter[tuple[int, int]] = Counter()
    for own, count in mixed.items():
        for pair in combinations(own, 2):
            shared[pair] += count
    size = [len(members) for members in kinds]
    mates = np.array(
        [(a, b) for (a, b), count in shared.items() if _are_mates(count, size[a], size[b])],
        dtype=np.int64,
    ).reshape(-1, 2)
    return components(len(kinds), mates[:, 0], mates[:, 1])[kind_of_switch]


def _are_mates(shared: int, a: int, b: int) -> bool:
    """Half is enough if it is all that one of them has, as when a rack of two lost a cable."""
    return 2 * shared + (shared == min(a, b)) > max(a, b)


def _homes(member: Ints, group: Ints, crowd: Ints) -> tuple[Ints, Floats]:
    """Each member's home group, and the share of its links that go there."""
    width = group.max() + 1
    pairs, pair_of_link, links = np.unique(
        member * width + group, return_inverse=True, return_counts=True
    )
    pair_member, pair_group = np.divmod(pairs, width)
    # In a tie the emptier switch is home: a stray leaves a gap there and crowds the other.
    crowding = sum_by(pair_of_link, crowd.astype(np.float64), len(pairs))
    order = np.lexsort((crowding, -links, pair_member))
    best = order[run_starts(pair_member[order])[:-1]]
    as_good = (links == links[best][pair_member]) & (crowding == crowding[best][pair_member])
    home = np.where(np.bincount(pair_member[as_good]) == 1, pair_group[best], _NO_HOME)
    return home, links[best] / np.bincount(member)
