"""What a file's name says that it is."""

from framesift.schemas.io import redact

VIDEO_SUFFIXES = frozenset(
    "264 265 266 3g2 3gp 3gp2 3gpp amv apng apv asf av1 avc avi bik cine dav divx dv dvr-ms f4v flc fli flv gif gxf "
    "h261 h263 h264 h265 h266 hevc insv ismv ivf lrv m1v m2p m2t m2ts m2v m4v mj2 mjpeg mjpg mk3d mkv mod mov mp2v mp4 "
    "mp4v mpe mpeg mpeg4 mpg mpv mts mxf nsv nut nuv obu ogg ogm ogv ogx qt rm rmvb smk swf tod trp ts vc1 vob vro vvc "
    "webm wm wmv wtv xvid y4m".split()
)
PICTURE_SUFFIXES = frozenset("jpg jpeg png bmp webp tif tiff".split())
ARCHIVE_SUFFIXES = frozenset(("tar", "zip"))
PACKED_SUFFIXES = frozenset("gz tgz bz2 xz zst 7z rar".split())  # archives that can only be read from their start
# Skipped even when named, since a shell's `videos/*` names them.
COMPANION_SUFFIXES = frozenset("srt vtt ass ssa sub idx nfo md json xml jpg jpeg png pdf".split()) | PACKED_SUFFIXES


def parent_of(url: str) -> str:
    return redact(url).rpartition("/")[0]


def name_of(url: str) -> str:
    return redact(url).rpartition("/")[2]


def suffix_of(url: str) -> str:
    _, dot, suffix = name_of(url).rpartition(".")
    return suffix.lower() if dot else ""


def is_hidden(relative: str) -> bool:
    return relative.startswith(".") or "/." in relative


def path_and_query(url: str) -> tuple[str, str]:
    """A member's name and a folder's rate go between the two, so that they outlast `redact`."""
    path, mark, query = url.partition("?") if url.startswith("http") else (url, "", "")
    return path, mark + query
