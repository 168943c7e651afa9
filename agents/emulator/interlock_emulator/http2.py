"""Just enough of HTTP/2 for one call on one connection to gRPC's own server. It does no I/O."""

import struct
from collections import deque
from collections.abc import Iterable

_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_DATA, _HEADERS, _RESET, _SETTINGS, _PING, _WINDOW_UPDATE, _CONTINUATION = 0, 1, 3, 4, 6, 8, 9
_ACK = _END_STREAM = 1
_END_HEADERS = 4
_HEADER_TABLE_SIZE, _INITIAL_WINDOW_SIZE = 1, 4
_CONNECTION, _STREAM = 0, 1
_FIRST_WINDOW, _LARGEST_FRAME = 65_535, 16_384
_OUR_WINDOW = 2**24

_HEAD = struct.Struct(">IBI")  # the length and the type; the flags; the stream
_SETTING = struct.Struct(">HI")
_MESSAGE_HEAD = struct.Struct(">BI")  # whether it is compressed, and its length


class Exchange:
    def __init__(self, headers: Iterable[tuple[str, str]]) -> None:
        self.outgoing = bytearray(_PREFACE)
        """Its owner removes what it has sent."""
        self.held_back = b""
        """Of the messages, until the server has room."""
        self.messages: deque[bytes] = deque()
        self.trailers: dict[str, str] | None = None
        """None until the server ends the call."""
        self._frames = self._data = self._header_block = b""
        self._windows = [_FIRST_WINDOW, _FIRST_WINDOW]
        self._initial_window = _FIRST_WINDOW
        self._received = 0
        self._is_ending = False
        # Without a table, each of the server's headers can be read alone.
        no_table = _SETTING.pack(_HEADER_TABLE_SIZE, 0)
        self._put(_SETTINGS, no_table + _SETTING.pack(_INITIAL_WINDOW_SIZE, _OUR_WINDOW))
        self._put(_WINDOW_UPDATE, _OUR_WINDOW.to_bytes(4))
        block = b"".join(b"\0" + _string(name) + _string(value) for name, value in headers)
        self._put(_HEADERS, block, _END_HEADERS, _STREAM)

    def send(self, message: bytes) -> None:
        self.held_back += _MESSAGE_HEAD.pack(0, len(message)) + message
        self._release()

    def receive(self, data: bytes) -> None:
        frames, at = self._frames + data, 0
        while len(frames) - at >= _HEAD.size:
            length_and_type, flags, stream = _HEAD.unpack_from(frames, at)
            if (end := at + _HEAD.size + (length_and_type >> 8)) > len(frames):
                break
            self._on_frame(length_and_type & 0xFF, flags, stream, frames[at + _HEAD.size : end])
            at = end
        self._frames = frames[at:]
        self._release()

    def _on_frame(self, kind: int, flags: int, stream: int, body: bytes) -> None:
        if kind == _DATA:
            self._on_data(body)
        elif kind == _WINDOW_UPDATE:
            self._windows[stream] += int.from_bytes(body)
        elif kind == _PING and not flags & _ACK:
            self._put(_PING, body, _ACK)
        elif kind == _SETTINGS and not flags & _ACK:
            size = dict(_SETTING.iter_unpack(body)).get(_INITIAL_WINDOW_SIZE, self._initial_window)
            self._windows[_STREAM] += size - self._initial_window
            self._initial_window = size
            self._put(_SETTINGS, b"", _ACK)
        elif kind == _RESET:
            self.trailers = self.trailers or {}
        elif (kind == _HEADERS and flags & _END_STREAM) or (
            kind == _CONTINUATION and self._is_ending
        ):
            self._is_ending = True
            self._header_block += body
            if flags & _END_HEADERS:
                self.trailers = _literal_headers(self._header_block)

    def _on_data(self, body: bytes) -> None:
        self._received += len(body)
        if self._received > _OUR_WINDOW // 2:
            for stream in (_CONNECTION, _STREAM):
                self._put(_WINDOW_UPDATE, self._received.to_bytes(4), stream=stream)
            self._received = 0
        data, start = self._data + body, _MESSAGE_HEAD.size
        while len(data) >= start and len(data) >= (end := start + int.from_bytes(data[1:start])):
            self.messages.append(data[start:end])
            data = data[end:]
        self._data = data

    def _release(self) -> None:
        while self.held_back and (room := min(*self._windows, _LARGEST_FRAME)) > 0:
            part, self.held_back = self.held_back[:room], self.held_back[room:]
            self._windows[_CONNECTION] -= len(part)
            self._windows[_STREAM] -= len(part)
            self._put(_DATA, part, stream=_STREAM)

    def _put(self, kind: int, body: bytes, flags: int = 0, stream: int = _CONNECTION) -> None:
        self.outgoing += _HEAD.pack(len(body) << 8 | kind, flags, stream) + body


def _string(text: str) -> bytes:
    """As HPACK has it, without Huffman coding."""
    data = text.encode()
    if len(data) < 127:
        return bytes([len(data)]) + data
    length, rest = [127], len(data) - 127
    while rest >= 128:
        length.append(rest & 127 | 128)
        rest >>= 7
    return bytes([*length, rest]) + data


def _literal_headers(block: bytes) -> dict[str, str]:
    """Those whose names are spelt out, as gRPC's own are. It Huffman-codes only binary values."""
    headers, rest = {}, iter(block)

    def integer(first: int, bits: int) -> int:
        number, shift = first % (1 << bits), 0
        has_more = number == 2**bits - 1
        while has_more:
            byte = next(rest, 0)
            number, shift, has_more = number + (byte % 128 << shift), shift + 7, byte >= 128
        return number

    def string() -> str:
        length = integer(next(rest, 0), 7)
        return bytes(byte for _, byte in zip(range(length), rest, strict=False)).decode("latin-1")

    for first in rest:
        if first & 0x80 or first >> 5 == 1:  # a header from the static table, or a table's size
            integer(first, 7 if first & 0x80 else 5)
        else:
            name = "" if integer(first, 6 if first & 0x40 else 4) else string()
            headers[name] = string()
    return headers
