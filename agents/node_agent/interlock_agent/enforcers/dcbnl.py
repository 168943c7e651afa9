"""A NIC's IEEE 802.1Qaz settings, in the messages of linux/dcbnl.h.

The `dcb` tool is no substitute: before iproute2 6.18 it sets 125 times the rate that it is given.
"""

import errno
import os
import struct
from collections.abc import Sequence
from dataclasses import dataclass

from interlock_agent.enforcers.netlink import Netlink, attribute, attributes, string

CLASSES = 8

_RTM_GETDCB, _RTM_SETDCB = 78, 79
_IEEE_SET, _IEEE_GET = 20, 21
_IFNAME, _IEEE, _DCBX = 1, 13, 14
_ETS, _PFC, _APP_TABLE, _MAXRATE = 1, 2, 3, 7
_APP, _SELECT_DSCP = 1, 5
_DCBX_HOST, _DCBX_FIRMWARE = 0x1, 0x2
_ALGORITHM_ETS = 2

_DCBMSG = struct.Struct("=xB2x")  # command
_MAXRATES = struct.Struct(f"={CLASSES}Q")
_APP_ENTRY = struct.Struct("=BBH")  # selector, priority, DSCP
_WILLING, _WEIGHTS, _ALGORITHMS, _PRIO_TC = (
    0,
    slice(3, 11),
    slice(19, 27),
    slice(27, 35),
)  # ieee_ets
_PFC_ENABLED = 1  # in ieee_pfc


@dataclass(frozen=True, slots=True)
class Settings:
    maxrates: tuple[int, ...]
    """Kbit/s by traffic class, and 0 for unlimited."""
    weights: dict[int, int]
    """Per cent, for the classes that ETS schedules."""
    class_of_priority: tuple[int, ...]
    priorities_of_dscp: dict[int, set[int]]
    """Empty while the NIC does not trust DSCP."""
    lossless_priorities: frozenset[int]
    negotiated: bool
    """DCBX takes the weights from the switch."""
    ets: bytes
    """As it was read, so that all but the weights can be written back untouched."""


class DcbDevice:
    def __init__(self, netlink: Netlink, netdev: str) -> None:
        self._netlink = netlink
        self._name = attribute(_IFNAME, string(netdev))

    def read(self) -> Settings:
        answer = self._request(_RTM_GETDCB, _IEEE_GET)
        ieee = dict(attributes(answer.get(_IEEE, b"")))
        if _MAXRATE not in ieee or _ETS not in ieee:  # the kernel omits what a driver fails to give
            raise OSError(errno.EOPNOTSUPP, "its driver reports no rate limits by traffic class")
        ets = ieee[_ETS]
        pfc = ieee[_PFC][_PFC_ENABLED] if _PFC in ieee else 0
        dcbx = answer[_DCBX][0] if _DCBX in answer else _DCBX_HOST
        return Settings(
            maxrates=_MAXRATES.unpack_from(ieee[_MAXRATE]),
            weights={
                number: ets[_WEIGHTS][number]
                for number, algorithm in enumerate(ets[_ALGORITHMS])
                if algorithm == _ALGORITHM_ETS
            },
            class_of_priority=tuple(ets[_PRIO_TC]),
            priorities_of_dscp=_priorities_of_dscp(ieee.get(_APP_TABLE, b"")),
            lossless_priorities=frozenset(bit for bit in range(8) if pfc >> bit & 1),
            negotiated=bool(ets[_WILLING]) or dcbx & (_DCBX_HOST | _DCBX_FIRMWARE) != _DCBX_HOST,
            ets=ets,
        )

    def set_maxrates(self, maxrates: Sequence[int]) -> None:
        self._set(attribute(_MAXRATE, _MAXRATES.pack(*maxrates)))

    def set_weights(self, now: Settings, weights: dict[int, int]) -> None:
        ets = bytearray(now.ets)
        for number, weight in weights.items():
            ets[_WEIGHTS.start + number] = weight
        self._set(attribute(_ETS, bytes(ets)))

    def _set(self, setting: bytes) -> None:
        # The request is acknowledged even when the driver refuses. Its -errno comes as one byte.
        answer = self._request(_RTM_SETDCB, _IEEE_SET, attribute(_IEEE, setting))
        if code := -answer[_IEEE][0] % 256:
            raise OSError(code, os.strerror(code))

    def _request(self, kind: int, command: int, body: bytes = b"") -> dict[int, bytes]:
        [answer] = self._netlink.request(kind, _DCBMSG.pack(command), self._name, body)
        return dict(attributes(answer, _DCBMSG.size))


def _priorities_of_dscp(app_table: bytes) -> dict[int, set[int]]:
    priorities: dict[int, set[int]] = {}
    for kind, entry in attributes(app_table):
        selector, priority, dscp = _APP_ENTRY.unpack_from(entry)
        if kind == _APP and selector == _SELECT_DSCP:
            priorities.setdefault(dscp, set()).add(priority)
    return priorities
