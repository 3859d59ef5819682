"""Zip files, which have their index at the end."""

import stat
import struct
import zipfile
from contextlib import suppress
from typing import BinaryIO, cast

from framesift.pipeline.inputs.archives.places import MAX_RATIO, MAX_RATIO_FROM, Listing, MisplacedError, Place
from framesift.pipeline.inputs.archives.ranges import Window
from framesift.pipeline.inputs.files import Source

# zipfile unpacks the other methods with no bound on memory.
METHODS = {zipfile.ZIP_STORED: "stored", zipfile.ZIP_DEFLATED: "deflated"}
ENCRYPTED, UTF8_NAME = 0x1, 0x800
HEADER = struct.Struct("<26xHH")  # it ends with the lengths of the name and the extras that follow


def list_zip(archive: Source) -> Listing:
    try:
        with zipfile.ZipFile(cast(BinaryIO, Window(archive))) as file:
            entries, end = file.infolist(), file.start_dir
    except (zipfile.BadZipFile, NotImplementedError, ValueError, struct.error) as error:
        if isinstance(error.__context__, OSError):  # zipfile blames the file for a failed read
            raise error.__context__ from None
        return Listing(problem="it is cut short, damaged, split in parts or not a zip file; copy or download it again")
    # A member may use the bytes up to the next one's header, and no others.
    ends = {}
    for entry in sorted(entries, key=lambda entry: entry.header_offset, reverse=True):
        ends[entry], end = end, min(entry.header_offset, end)
    listing = Listing()
    for entry in entries:
        if stat.S_ISLNK(entry.external_attr >> 16):
            listing.skipped["links in an archive"] += 1
        elif not (name := _name_of(entry)).endswith("/"):
            start, end = max(entry.header_offset, 0), max(ends[entry], 0)
            listing.add(name, Place(_form_of(entry, end), entry.file_size, start, end, entry.CRC))
    return listing


def open_in_zip(window: Window, place: Place) -> BinaryIO:
    """Reading it gives at most the stated size, and raises BadZipFile at the end unless the checksum is right."""
    header = window.read(HEADER.size)
    if len(header) < HEADER.size or not header.startswith(b"PK\3\4"):
        raise MisplacedError
    window.read(sum(HEADER.unpack(header)))
    entry = zipfile.ZipInfo()
    entry.compress_type = zipfile.ZIP_STORED if place.form == "stored" else zipfile.ZIP_DEFLATED
    entry.file_size, entry.compress_size, entry.CRC = place.size, place.end - window.tell(), place.check
    return cast(BinaryIO, zipfile.ZipExtFile(window, "r", entry))


def _name_of(entry: zipfile.ZipInfo) -> str:
    name = entry.orig_filename
    if not entry.flag_bits & UTF8_NAME:
        with suppress(UnicodeError):  # macOS and Linux write UTF-8 without saying so
            name = name.encode("cp437").decode()
    return name.replace("\\", "/")  # as some Windows tools have it


def _form_of(entry: zipfile.ZipInfo, end: int) -> str:
    if entry.flag_bits & ENCRYPTED:
        return "encrypted"
    if entry.header_offset < 0:
        return "damaged"
    if entry.header_offset + HEADER.size + entry.compress_size > end:
        return "overlap"
    if entry.file_size > max(MAX_RATIO * entry.compress_size, MAX_RATIO_FROM):
        return "bomb"
    return METHODS.get(entry.compress_type, "method")
