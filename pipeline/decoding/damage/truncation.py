"""Tells a cut file from a whole one by its container's structure.

FFmpeg ends most cut files without an error, and the frame counts and durations in headers are wrong in
too many whole files to go by. The lengths of a container's own parts are reliable.
"""

import mmap
import struct
import uuid
from collections.abc import Callable
from typing import BinaryIO

Bytes = mmap.mmap

ASF_FILE_PROPERTIES = uuid.UUID("8cabdca1-a947-11cf-8ee4-00c00c205365").bytes_le
MATROSKA_SEGMENT = b"\x18\x53\x80\x67"
MATROSKA_CLUSTER = b"\x1f\x43\xb6\x75"
MXF_KEY = b"\x06\x0e\x2b\x34"
MXF_FOOTER = MXF_KEY + b"\x02\x05\x01\x01\x0d\x01\x02\x01\x01\x04"
SWF_UNKNOWN_SIZE = 100 * 2**20  # what FFmpeg writes to a pipe
TAIL = 2**17  # more than the largest Ogg page or MPEG packet


def is_cut(file: BinaryIO, container: str) -> bool:
    """`container` is FFmpeg's name for the format. Formats with no structure to check count as whole."""
    check = CHECKS.get(container.partition(",")[0])
    if check is None:
        return False
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        try:
            return check(data)
        except (IndexError, struct.error):  # the file ends inside a part's header
            return True


def _mp4(data: Bytes) -> bool:
    position, kind, is_fragmented = 0, b"", False
    while len(data) - position >= 8:
        size, kind = struct.unpack_from(">I4s", data, position)
        if size == 1:
            (size,) = struct.unpack_from(">Q", data, position + 8)
        if size < 8:  # runs to the end of the file, or is padding
            return False
        if kind == b"sidx" and position + size + _indexed_bytes(data, position) > len(data):
            return True
        position += size
        is_fragmented |= kind == b"moof"
    if position > len(data):  # phones append data of their own, which only looks like a box
        return kind in (b"mdat", b"moov", b"moof", b"mfra", b"sidx")
    return kind == b"moof" or (is_fragmented and data[position : position + 1] == b"\0")


def _indexed_bytes(data: Bytes, sidx: int) -> int:
    """How many bytes of fragments a segment index says follow it."""
    layout = ">20xIIxxH" if data[sidx + 8] == 0 else ">20xQQxxH"
    _, gap, count = struct.unpack_from(layout, data, sidx)
    references = struct.unpack_from(f">{3 * count}I", data, sidx + struct.calcsize(layout))
    return gap + sum(size % 2**31 for size in references[::3])


def _matroska(data: Bytes) -> bool:
    position, end = 0, len(data)
    while position < end:
        if data[position] == 0:  # a download's reserved space, never filled
            return True
        size_at = position + 9 - data[position].bit_length()
        width = 9 - data[size_at].bit_length()
        all_ones, body = 2 ** (7 * width) - 1, size_at + width
        size = int.from_bytes(data[size_at:body]) & all_ones
        if size == all_ones:  # a live recording doesn't know its lengths, so we go by those of its blocks
            position = body
        elif body + size > len(data):
            return True
        elif data[position:size_at] == MATROSKA_SEGMENT:
            position, end = body, body + size
        elif data[position:size_at] == MATROSKA_CLUSTER and body + size == end:  # no later part vouches for it
            position = body
        else:
            position = body + size
    return position > len(data)


def _avi(data: Bytes) -> bool:
    if data[8:12] == b"AMV ":  # which has no lengths, but a mark at its end
        return data.rfind(b"AMV_END_", max(len(data) - TAIL, 0)) < 0
    position, previous, end = 0, b"", 0
    while len(data) - position >= 8:
        kind, size = struct.unpack_from("<4sI", data, position)
        if kind in (b"RIFF", b"LIST") and size in (0, 2**32 - 1):  # written to a pipe: go by the chunks inside
            position += 12
        elif kind == b"RIFF":
            if position + size > len(data):  # not + 8, since some writers count this header in
                return True
            position, end = position + 12, position + size
        elif not kind.replace(b" ", b"").isalnum():
            return previous == b"movi" and position + 16 < end and kind == bytes(4)  # zeros where the index should be
        elif position + 8 + size > len(data):
            return previous != b"idx1"
        else:
            previous = data[position + 8 : position + 12] if kind == b"LIST" else kind
            position += 8 + size + size % 2
    return position < len(data) and previous[:2].isdigit()


def _gif(data: Bytes) -> bool:
    def after_palette(flags: int, position: int) -> int:
        return position + (6 << (flags & 7) if flags & 128 else 0)

    position = after_palette(data[10], 13)
    while data[position] in b"!,":  # an extension or an image; the trailer ends the file
        is_image = data[position] in b","
        position = after_palette(data[position + 9], position + 10) + 1 if is_image else position + 2
        while length := data[position]:
            position += length + 1
        position += 1
        if is_image and position == len(data):  # some writers leave the trailer out
            return False
    return data[position] == 0 and data.find(b";", position) < 0


def _flv(data: Bytes) -> bool:
    tag = data.find(b"\x08filesize\x00", 0, 4096)
    declared = struct.unpack_from(">d", data, tag + 10)[0] if tag >= 0 else 0
    position = int.from_bytes(data[5:9]) + 4
    while position < len(data) and data[position] & 31 in (8, 9, 18):
        position += 15 + int.from_bytes(data[position + 1 : position + 4])
    is_unfilled = position < declared and not any(data[position : position + 16])
    return max(position, declared) > len(data) or is_unfilled


def _asf(data: Bytes) -> bool:
    properties = data.find(ASF_FILE_PROPERTIES, 0, 2**22)
    if properties < 0:
        return False
    is_broadcast = data[properties + 88] & 1  # and so has no known size
    (size,), (packet,) = (
        struct.unpack_from("<Q", data, properties + 40),
        struct.unpack_from("<I", data, properties + 96),
    )
    is_unfilled = 0 < packet < size and not data[size - packet : size].strip(b"\0")  # padding never fills a packet
    return not is_broadcast and (size > len(data) or is_unfilled)


def _mpeg_ts(data: Bytes) -> bool:
    # Packets have 188 bytes, perhaps with 4 before or 16 after. Counted from the end, as a capture can start anywhere.
    tail = data[-4096:]
    padding = len(tail) - len(tail.rstrip(b"\0\r\n"))
    return not any(
        set(data[-last - extra : -last - extra - 4 * stride : -stride]) == {0x47}
        for extra in range(padding + 1)
        for last, stride in ((188, 188), (188, 192), (204, 204))
    )


def _mpeg_ps(data: Bytes) -> bool:
    position = data.rfind(b"\0\0\1\xba", max(len(data) - TAIL, 0))
    if position < 0:
        return False
    position += 14 + (data[position + 13] & 7) if data[position + 4] >> 6 == 1 else 12
    while data[position : position + 3] == b"\0\0\1" and data[position + 3] > 0xBA:
        position += 6 + struct.unpack_from(">H", data, position + 4)[0]
    return position > len(data)


def _ogg(data: Bytes) -> bool:
    page = data.rfind(b"OggS\0", max(len(data) - TAIL, 0))
    body = page + 27 + data[page + 26]
    is_last_page = data[page + 5] & 4
    return page < 0 or not is_last_page or not any(data[-256:]) or body + sum(data[page + 27 : body]) > len(data)


def _mxf(data: Bytes) -> bool:
    position, has_footer = data.find(MXF_KEY), False
    while data[position : position + 4] == MXF_KEY:
        has_footer |= data[position : position + len(MXF_FOOTER)] == MXF_FOOTER
        first, body = data[position + 16], position + 17
        position = body + first if first < 128 else body + first - 128 + int.from_bytes(data[body : body + first - 128])
    return position > len(data) or not has_footer


def _ivf(data: Bytes) -> bool:
    position = struct.unpack_from("<H", data, 6)[0]
    while position < len(data):
        position += 12 + struct.unpack_from("<I", data, position)[0]
    return position > len(data)


def _y4m(data: Bytes) -> bool:
    first = data.find(b"\nFRAME\n") + 1
    second = data.find(b"FRAME\n", first + 1)
    return 0 < first < second and (len(data) - first) % (second - first) != 0


CHECKS: dict[str, Callable[[Bytes], bool]] = {
    "mov": _mp4,
    "matroska": _matroska,
    "avi": _avi,
    "gif": _gif,
    "flv": _flv,
    "asf": _asf,
    "mpegts": _mpeg_ts,
    "mpeg": _mpeg_ps,
    "ogg": _ogg,
    "mxf": _mxf,
    "ivf": _ivf,
    "yuv4mpegpipe": _y4m,
    "apng": lambda data: data.rfind(b"IEND", max(len(data) - TAIL, 0)) < 0,
    **dict.fromkeys(("mjpeg", "jpeg_pipe", "mpjpeg"), lambda data: data.rfind(b"\xff\xd9") < data.rfind(b"\xff\xd8")),
    "dv": lambda data: len(data) % (144_000 if data[3] & 128 else 120_000) != 0,
    "swf": lambda data: data[:1] == b"F" and len(data) < struct.unpack_from("<I", data, 4)[0] != SWF_UNKNOWN_SIZE,
}
