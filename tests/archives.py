"""Small generated archives and frame folders."""

import io
import tarfile
import zipfile

from PIL import Image


def write_archive(path, members, mode="w", **options):
    """`members` is pairs of a name and its bytes, or a dict of them. The path's suffix picks the format."""
    path.parent.mkdir(parents=True, exist_ok=True)
    pairs = members.items() if isinstance(members, dict) else members
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path, mode, **{"compression": zipfile.ZIP_DEFLATED} | options) as archive:
            for name, data in pairs:
                archive.writestr(name, data)
        return path
    with tarfile.open(path, mode, **options) as archive:
        for name, data in pairs:
            entry = name if isinstance(name, tarfile.TarInfo) else tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return path


def write_frames(folder, pictures, name="{}.png"):
    folder.mkdir(parents=True, exist_ok=True)
    for number, picture in enumerate(pictures, 1):
        Image.fromarray(picture).save(folder / name.format(number))
    return folder


def files_in(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in sorted(folder.rglob("*.*"))}
