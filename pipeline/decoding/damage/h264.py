"""Finds where H.264 has lost frames that others are built on. Its decoder goes on without a sign.

Each slice's header has a counter, `frame_num`, which may rise by no more than one (H.264, section 7.4.3).
"""

import re
from collections.abc import Iterator
from contextlib import suppress

import av

START_CODE = re.compile(b"\0\0\1")
SLICE, KEY_SLICE, SEQUENCE_HEADER = 1, 5, 7
INTRA = (2, 4, 7, 9)  # slice types
PLAIN_PROFILES = (66, 77, 88)  # whose sequence header says nothing of chroma and scaling


class GapFinder:
    """Is given a stream's packets in order, from any point on. For other codecs it finds nothing."""

    def __init__(self, stream: av.VideoStream) -> None:
        self.is_h264 = stream.codec_context.name == "h264"
        self.widths: dict[int, int] = {}  # the counter's bits, by sequence header; 0 where it tells nothing
        self.last: int | None = None  # its value in the last frame that others may refer to
        extra = memoryview(stream.codec_context.extradata or b"")
        self.length_bytes = 0  # before each unit, as in MP4. With none, start codes part them.
        if self.is_h264:
            with suppress(IndexError, ValueError):
                if extra[0] == 1:
                    self.length_bytes = extra[4] % 4 + 1
                    if extra[5] % 32 == 1:
                        self._read_sequence_header(Bits(extra[9:300]))
                else:
                    self._follow(extra)

    def is_after_gap(self, packet: av.Packet) -> bool:
        if not self.is_h264 or not packet.size:
            return False
        try:
            return self._follow(memoryview(packet))
        except (IndexError, ValueError):  # the decoder will have its own say on such a header
            self.last = None
            return False

    def _follow(self, data: memoryview) -> bool:
        for start in self._unit_starts(data):
            kind = data[start] % 32
            if kind == SEQUENCE_HEADER:
                self._read_sequence_header(Bits(data[start + 1 : start + 300]))
            elif kind == KEY_SLICE:
                self.last = 0
                break
            elif kind == SLICE:
                return self._skips(Bits(data[start + 1 : start + 16]), is_reference=data[start] >= 32)
        return False

    def _unit_starts(self, data: memoryview) -> Iterator[int]:
        if not self.length_bytes:
            yield from (code.end() for code in START_CODE.finditer(data))
            return
        position = 0
        while (start := position + self.length_bytes) < len(data):
            yield start
            position = start + int.from_bytes(data[position:start])

    def _skips(self, header: "Bits", is_reference: bool) -> bool:
        _, slice_type, _ = header.number(), header.number(), header.number()
        widths = set(self.widths.values())
        if slice_type in INTRA or len(widths) != 1 or not (width := widths.pop()):
            self.last = None  # recordings are cut and joined at such frames
            return False
        counter = header.take(width)
        skips = self.last is not None and (counter - self.last) % 2**width > 1
        if is_reference or skips:
            self.last = counter if is_reference else counter - 1
        return skips

    def _read_sequence_header(self, bits: "Bits") -> None:
        profile, _, name = bits.take(8), bits.take(16), bits.number()
        self.widths[name] = 0
        if profile not in PLAIN_PROFILES:
            is_full_chroma = bits.number() == 3
            if is_full_chroma and bits.take(1):  # each colour has slices of its own
                return
            _ = bits.number(), bits.number(), bits.take(1)
            for table in range((12 if is_full_chroma else 8) * bits.take(1)):
                _skip_scaling_table(bits, (16 if table < 6 else 64) * bits.take(1))
        width, order_type = bits.number() + 4, bits.number()
        if order_type == 0:
            bits.number()
        elif order_type == 1:
            _ = bits.take(1), bits.number(), bits.number(), [bits.number() for _ in range(bits.number())]
        _, allows_gaps = bits.number(), bits.take(1)
        self.widths[name] = 0 if allows_gaps or width > 16 else width


def _skip_scaling_table(bits: "Bits", size: int) -> None:
    scale = 8
    for _ in range(size):
        code = bits.number()
        if not (scale := (scale + ((code + 1) // 2 if code % 2 else -code // 2)) % 256):
            break


class Bits:
    """Raises ValueError past the end."""

    def __init__(self, data: memoryview) -> None:
        unescaped = bytes(data).replace(b"\0\0\3", b"\0\0")
        self.rest, self.left = int.from_bytes(unescaped), 8 * len(unescaped)

    def take(self, count: int) -> int:
        self.left -= count
        value = self.rest >> self.left
        self.rest -= value << self.left
        return value

    def number(self) -> int:
        """An Exp-Golomb code: as many zeros as there are digits after the first one."""
        return self.take(2 * (self.left - self.rest.bit_length()) + 1) - 1
