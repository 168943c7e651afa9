"""The kernel's routing netlink in front of one mlx5 port, byte for byte and faults included.

It shares no code with the agent: its layouts are ctypes, declared as the kernel's headers do.
"""

import ctypes
import errno
import struct
from collections import deque
from ctypes import c_uint8, c_uint16, c_uint64

GBIT = 1_000_000
STRICT, ETS, VENDOR = 0, 2, 255
HOST, FIRMWARE, IEEE = 0x1, 0x2, 0x8


class IeeeEts(ctypes.Structure):
    _fields_ = (
        *((name, c_uint8) for name in ("willing", "ets_cap", "cbs")),
        *((name, c_uint8 * 8) for name in ("tc_tx_bw", "tc_rx_bw", "tc_tsa", "prio_tc")),
        *((name, c_uint8 * 8) for name in ("tc_reco_bw", "tc_reco_tsa", "reco_prio_tc")),
    )


class IeeePfc(ctypes.Structure):
    _fields_ = (
        *((name, c_uint8) for name in ("pfc_cap", "pfc_en", "mbc")),
        ("delay", c_uint16),
        *((name, c_uint64 * 8) for name in ("requests", "indications")),
    )


def nla(kind, value):
    return (struct.pack("HH", 4 + len(value), kind) + value).ljust((len(value) + 7) & ~3, b"\0")


def parse(data):
    found = {}
    while data:
        length, kind = struct.unpack_from("HH", data)
        found[kind & 0x3FFF], data = data[4:length], data[(length + 3) & ~3 :]
    return found


class Refused(Exception):
    """With an errno."""


class Mlx5:
    """Stands in for the netlink socket. Its driver is one of:

    wrapping   cuts a rate to 8 bits, as all did for years
    checking   refuses a rate that does not fit in 8 bits
    wide       has 16 bits
    """

    def __init__(self, driver="wrapping"):
        self.driver = driver
        self.name, self.index = "eth2", 7
        self.maxrates = [0] * 8
        self.prio_tc = [1, 0, 2, 3, 4, 5, 6, 7]  # the driver's default
        self.algorithms, self.weights = [VENDOR] * 8, [100] * 8
        self.willing, self.dcbx = 0, HOST | IEEE
        self.pfc = {1, 3, 4}
        self.app = [(dscp, dscp // 8) for dscp in range(64)]
        self.functions = {}  # number: [min_tx_rate, max_tx_rate]
        self.distort = lambda rate: rate  # for a device that keeps something else
        self.refuse = lambda setting, value: 0  # an errno, to fail a write
        self.writes = []  # each setting's name, with what the device then held
        self._datagrams = deque()

    def divide(self, weights):
        """Puts these classes under ETS, and makes the others strict."""
        self.algorithms = [ETS if number in weights else STRICT for number in range(8)]
        self.weights = [weights.get(number, 100) for number in range(8)]

    def reopen(self):
        """For a new process, which does not get the answers to the last one."""
        self._datagrams.clear()

    def send(self, message):
        length, kind, flags, sequence, _ = struct.unpack_from("IHHII", message)
        assert length == len(message)
        assert flags == 0x5, "a request, with an acknowledgement"
        handle = {18: self._get_link, 19: self._set_link, 78: self._get_dcb, 79: self._set_dcb}
        code = 0
        try:
            if answer := handle[kind](message[16:]):
                self._queue(16 if kind == 18 else kind, sequence, answer)
        except Refused as refusal:
            code = -refusal.args[0]
        self._queue(2, sequence, struct.pack("i", code) + message[:16])

    def recv_into(self, buffer):
        datagram = self._datagrams.popleft()
        buffer[: len(datagram)] = datagram
        return len(datagram)

    def _queue(self, kind, sequence, body):
        self._datagrams.append(struct.pack("IHHII", 16 + len(body), kind, 0, sequence, 0) + body)

    def _find(self, index, name):
        if index != self.index and name != self.name.encode() + b"\0":
            raise Refused(errno.ENODEV)

    def _get_link(self, body):
        asked = parse(body[16:])
        self._find(struct.unpack_from("i", body, 4)[0], asked.get(3))
        answer = struct.pack("BxHiII", 0, 1, self.index, 0, 0) + nla(3, self.name.encode() + b"\0")
        if asked.get(29, b"\0")[0] & 1 and self.functions:
            infos = [
                nla(1, struct.pack("I32x", number)) + nla(6, struct.pack("III", number, *rates))
                for number, rates in self.functions.items()
            ]
            answer += nla(22, b"".join(nla(1, info) for info in infos))
        return answer

    def _set_link(self, body):
        family, kind, index, flags, change = struct.unpack_from("BxHiII", body)
        assert (family, kind, flags, change) == (0, 0, 0, 0)
        self._find(index, None)
        number, least, most = struct.unpack("III", parse(parse(parse(body[16:])[22])[1])[6])
        if number not in self.functions or 0 < most < least:
            raise Refused(errno.EINVAL)
        if code := self.refuse("vf", most):
            raise Refused(code)
        self.functions[number] = [least, most and self.distort(most)]
        self.writes.append(("vf", self.functions[number][1]))

    def _get_dcb(self, body):
        assert body[:4] == bytes([0, 21, 0, 0])
        self._find(0, parse(body[4:])[1])
        ets = IeeeEts(willing=self.willing, ets_cap=8)
        ets.tc_tx_bw[:], ets.tc_tsa[:], ets.prio_tc[:] = self.weights, self.algorithms, self.prio_tc
        pfc = IeeePfc(pfc_cap=8, pfc_en=sum(1 << priority for priority in self.pfc), delay=7)
        entries = [
            (3, 5, 26),
            *((5, priority, dscp) for dscp, priority in self.app),
        ]  # 3 is by port
        ieee = (
            nla(1, bytes(ets))
            + nla(7, bytes((c_uint64 * 8)(*self.maxrates)))
            + nla(2, bytes(pfc))
            + nla(3, b"".join(nla(1, struct.pack("BBH", *entry)) for entry in entries))
        )
        name = nla(1, self.name.encode() + b"\0")
        return body[:4] + name + nla(13, ieee) + nla(14, bytes([self.dcbx]))

    def _set_dcb(self, body):
        assert body[:4] == bytes([0, 20, 0, 0]), "only IEEE_SET: DCBX is not the agent's"
        asked = parse(body[4:])
        self._find(0, asked[1])
        code = 0
        for kind, value in parse(asked[13]).items():
            assert kind in (1, 7), "PFC, APP and buffers are not the agent's"
            code = code or (self._set_ets(value) if kind == 1 else self._set_maxrates(value))
        return body[:4] + nla(13, bytes([-code & 0xFF]))

    def _set_ets(self, value):
        assert len(value) == ctypes.sizeof(IeeeEts)
        ets = IeeeEts.from_buffer_copy(value)
        assert (ets.prio_tc[:], ets.tc_tsa[:]) == (self.prio_tc, self.algorithms)
        if sum(ets.tc_tx_bw[n] for n in range(8) if ets.tc_tsa[n] == ETS) != 100:
            return errno.EINVAL
        if not (code := self.refuse("ets", ets.tc_tx_bw[:])):
            self.weights = ets.tc_tx_bw[:]
            self.writes.append(("ets", self.weights.copy()))
        return code

    def _set_maxrates(self, value):
        rates = struct.unpack("8Q", value)
        most = 0xFFFF if self.driver == "wide" else 0xFF
        if self.driver != "wrapping" and max(rates) > most * GBIT:
            return errno.EINVAL
        if not (code := self.refuse("maxrate", rates)):
            self.maxrates = [rate and self.distort(self._kept(rate, most)) for rate in rates]
            self.writes.append(("maxrate", self.maxrates.copy()))
        return code

    def _kept(self, rate, most):
        fine = rate < 26 * GBIT if self.driver == "wrapping" else rate <= most * 100_000
        unit = 100_000 if fine else GBIT
        return (max(rate // unit, 1) & most) * unit
