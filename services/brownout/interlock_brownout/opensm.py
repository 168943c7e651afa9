"""OpenSM's settings for the site's lanes: a virtual lane each, arbitrated by their weights."""

from collections.abc import Sequence

from interlock_admission.lanes import Lane
from interlock_topology.errors import InputError

SERVICE_LEVELS = 16
VL_COUNTS = (1, 2, 4, 8, 15)
"""The numbers of data VLs that a port can have."""

_HIGHEST_WEIGHT = 255


def opensm_settings(lanes: Sequence[Lane], data_vls: int = 8) -> str:
    """Lines for opensm.conf, for a fabric whose every port has at least `data_vls` data VLs.

    Every service level outside the lanes goes to VL 0, with the weight of the lightest lane. If a
    lane has SL 0, the default of all traffic, they share VL 0 with that lane.
    """
    _check(lanes, data_vls)
    weight_of_level = {lane.service_level: lane.weight for lane in lanes}
    weight_of_level.setdefault(0, min(weight_of_level.values(), default=1))
    vl_of_level = {level: vl for vl, level in enumerate(sorted(weight_of_level))}
    if len(vl_of_level) > data_vls:
        raise InputError(
            f"the lanes need {len(vl_of_level)} virtual lanes, counting the one for service "
            f"level 0, and the fabric has {data_vls}"
        )
    # A weight counts 64-byte blocks, and a turn always ends with a whole packet of up to 64 of
    # them. So weights of 1 and 3 would share equally, where 85 and 255 do not.
    scale = _HIGHEST_WEIGHT / max(weight_of_level.values())
    settings = {
        "max_vls": data_vls,
        "sl2vl": ",".join(str(vl_of_level.get(level, 0)) for level in range(SERVICE_LEVELS)),
        "vlarb_low": ",".join(
            f"{vl}:{round(weight_of_level[level] * scale)}" for level, vl in vl_of_level.items()
        ),
        # Empty, since the high table goes first whatever the weights, and by default has VL 0.
        "vlarb_high": "0:0",
        "high_limit": 0,
    }
    lines = [
        "# Interlock's lanes. These are weights on a busy link, not ceilings.",
        *(
            f"# lane {lane.index}: SL {lane.service_level} on VL {vl_of_level[lane.service_level]}"
            for lane in lanes
        ),
        "qos TRUE",
        *(
            f"qos_{ports}_{name} {value}"
            for ports in ("ca", "swe")
            for name, value in settings.items()
        ),
    ]
    return "\n".join(lines) + "\n"


def _check(lanes: Sequence[Lane], data_vls: int) -> None:
    if data_vls not in VL_COUNTS:
        raise InputError(f"a port has 1, 2, 4, 8 or 15 data virtual lanes, not {data_vls}")
    seen: dict[int, Lane] = {}
    for lane in lanes:
        if not 0 <= lane.service_level < SERVICE_LEVELS:
            raise InputError(f"lane {lane.index} needs a service level from 0 to 15")
        if not 1 <= lane.weight <= _HIGHEST_WEIGHT:
            raise InputError(f"lane {lane.index} needs a weight from 1 to {_HIGHEST_WEIGHT}")
        if (first := seen.setdefault(lane.service_level, lane)) is not lane:
            raise InputError(
                f"lanes {first.index} and {lane.index} both have service level {lane.service_level}"
            )
