"""A table of questions as a list of videos."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from itertools import compress

from framesift.pipeline.inputs.lists.entries import (
    GARBLED,
    VIDEO_NAME,
    Listed,
    is_found_in,
    path_in_row,
    within,
)
from framesift.schemas.clips import clip_name, file_of, split_clip
from framesift.schemas.io import in_parallel, redact
from framesift.schemas.io.tables import Row
from framesift.schemas.questions import Question
from framesift.schemas.questions.names import settle_names, spellings

NAMES_SHOWN = 5
LIKE_A_PATH = re.compile(r"^[/~]|\.\w+$")

VideosBelow = Callable[[str], Iterable[str]]  # the URLs of those at any depth in a folder


class FileFinder:
    """Finds what questions name as `train` does: by a path, or by the end of one, with or without its extension."""

    def __init__(self, bases: list[str], root: str | None, videos_below: VideosBelow) -> None:
        self.bases, self.root, self.videos_below = bases, root, videos_below
        self.searched = [root] if root else list(dict.fromkeys(bases))
        self.found: dict[str, list[str]] = {}  # by name, without a clip's times

    def named_by(self, places: dict[Question, str]) -> list[Listed]:
        questions = list(places)
        self._look_for(questions)
        chosen = zip(self._chosen(questions), places.values(), strict=True)
        first_places = dict(reversed([*chosen]))
        if missing := self._missing(questions):
            raise ValueError(self._explain(missing, {file_of(name): place for name, place in first_places.items()}))
        # A path that also ends another file's would not find its own in the store, unless it is the id.
        alike = _by_ending({self.found[file_of(name)][0] for name in first_places})
        return [
            Listed(self._find(name) or "", name if len(alike(file_of(name))) > 1 else None, place)
            for name, place in first_places.items()
        ]

    def located(self, entries: list[Listed]) -> list[Listed]:
        """For a table that asks nothing, but gives names in the place of paths."""
        places = {entry.url: entry.place for entry in reversed(entries)}
        found = self.named_by({Question(name, "", ""): place for name, place in reversed(places.items())})
        by_place = {entry.place: entry for entry in found}
        pairs = ((entry, by_place[places[entry.url]]) for entry in entries)
        return [Listed(file.url, entry.id or file.id, entry.place) for entry, file in pairs]

    def _look_for(self, questions: list[Question]) -> None:
        """Each name as a path, then in the folders, and last as a path again, though it doesn't look like one."""
        names = list(dict.fromkeys(file_of(name) for question in questions for name in _names_in(question)))
        if garbled := next(filter(GARBLED.search, names), None):
            raise ValueError(f"{garbled!a} has half a character, which no name can hold")
        self._try_paths([name for name in names if LIKE_A_PATH.search(name) and "://" not in name])
        self._try_paths([file_of(q.video) for q in questions if "://" in q.video and not q.names])
        # Beside other names, an address may be a web page's, or where a file on this machine came from.
        addresses = {name: [name] for name in names if "://" in name and VIDEO_NAME.fullmatch(name)}
        if not self.found and not self.root:
            self.found = addresses
        for folder in self.searched:
            if not self._missing(questions) or self._search(folder, names):
                break
        self.found = self.found or addresses
        self._try_paths(self._missing(questions))

    def _find(self, name: str) -> str | None:
        file, span = split_clip(name)
        return clip_name(urls[0], span) if len(urls := self.found.get(file, [])) == 1 else None

    def _chosen(self, questions: list[Question]) -> list[str]:
        return [question.video for question in settle_names(questions, self._find)]

    def _missing(self, questions: list[Question]) -> list[str]:
        return list(dict.fromkeys(file_of(name) for name in self._chosen(questions) if not self._find(name)))

    def _try_paths(self, names: list[str]) -> None:
        """Relative ones all start from one folder. Whether an address is there is left to whoever describes it."""
        self.found |= {name: [name] for name in names if "://" in name}
        paths = {name: name.replace("\\", "/") for name in names if name not in self.found}
        for base in self.bases:
            are_there = in_parallel(partial(is_found_in, base), paths.values())
            there = {name: [within(base, paths[name])] for name in compress(paths, are_there)}
            self.found |= there
            if not all(name.startswith(("/", "~")) for name in there):
                break

    def _search(self, folder: str, names: list[str]) -> bool:
        """Whether the folder has any of them."""
        alike = _by_ending(() if folder.startswith("http") else self.videos_below(folder))
        matches = {name: next(filter(None, map(alike, spellings(name))), []) for name in names}
        self.found = {name: urls for name, urls in matches.items() if urls} | self.found
        return any(matches.values())

    def _explain(self, missing: list[str], place_of: dict[str, str]) -> str:
        shown = ", ".join(f"{redact(name)} ({place_of[name]})" for name in missing[:NAMES_SHOWN])
        if name := next(filter(self.found.get, missing), None):
            return (
                f"{place_of[name]}: {name} could be {' or '.join(map(redact, self.found[name][:NAMES_SHOWN]))}. "
                "Give more of its path, or the right folder as --root"
            )
        return (
            f"{len(missing)} of its {len(place_of)} videos are not in {' or '.join(map(redact, self.searched))}, such "
            f"as {shown}. Give their folder as --root, and --frame-folders RATE if they are folders of pictures"
        )


def _names_in(question: Question) -> list[str]:
    return [question.video, *(name for _, name in question.names)]


def _by_ending(urls: Iterable[str]) -> Callable[[str], list[str]]:
    """From a name to the URLs that end in it."""
    by_name = defaultdict(list)
    for url in sorted(urls):
        for path in {redact(url), posixpath.splitext(redact(url))[0]}:
            by_name[posixpath.basename(path)].append((path, url))
    return lambda name: [url for path, url in by_name.get(posixpath.basename(name), []) if path.endswith(f"/{name}")]


def with_video_ids(entries: list[Listed], rows: dict[str, Row]) -> list[Listed]:
    """A `video_id` beside a path gives whole videos their ids, as in any table. An `id` is the question's."""
    ids = [str(rows[entry.place].get("video_id", "")) for entry in entries]
    are_files = all(e.url == file_of(e.url) and VIDEO_NAME.fullmatch(path_in_row(rows[e.place]) or "") for e in entries)
    is_one_to_one = len(set(ids) - {""}) == len({entry.url for entry in entries}) == len(entries)
    if are_files and is_one_to_one:
        return [entry._replace(id=video_id) for entry, video_id in zip(entries, ids, strict=True)]
    return entries
