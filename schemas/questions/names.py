"""How a table names its videos. Training looks for them in a store and extraction among files, by the same rules."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, lru_cache

from msgspec.structs import replace

from framesift.schemas.clips import clip_name, split_clip, with_span_of
from framesift.schemas.errors import FramesiftError
from framesift.schemas.io.tables import Row
from framesift.schemas.questions.question import Question

VIDEO_COLUMNS = (
    *("video", "video_id", "video_name", "video_path", "file", "filename", "file_name", "path"),
    *("videoid", "videoname", "videopath", "video_file", "video_filename", "video_uid", "vid", "vid_name"),
    *("file_path", "filepath", "youtube_id", "video_url", "url"),
)
IF_NO_CLIPS = (
    "If start and end only mark the evidence in a video, rename those columns, as to evidence_from and evidence_to"
)

Names = tuple[tuple[str, str], ...]  # (column, name)


@lru_cache(64)
def video_columns(columns: tuple[str, ...]) -> list[str]:
    return [column for column in VIDEO_COLUMNS if column in columns]


def names_in(row: Row) -> Names:
    """What each column calls the row's video, if they differ."""
    names = tuple((c, row[c]) for c in video_columns(tuple(row)) if row[c] and isinstance(row[c], str))
    return names if len({name for _, name in names}) > 1 else ()


def with_times(row: Row, video: str, names: Names) -> tuple[str, Names]:
    """Makes each name the clip's, wherever in the row its times are. Raises ValueError."""
    try:
        clips = [split_clip(with_span_of(row, name)) for name in (video, *(name for _, name in names))]
    except ValueError as error:
        raise ValueError(f"{error}. {IF_NO_CLIPS}" if "#t=" not in video else error) from None
    spans = {span for _, span in clips if span}
    if len(spans) > 1:
        raise ValueError("its columns name different clips")
    video, *others = (clip_name(file, min(spans, default=None)) for file, _ in clips)
    return video, tuple(zip((column for column, _ in names), others, strict=True))


def spellings(name: str) -> list[str]:
    """As written; with Windows' slashes turned and no leading "./"; and as ActivityNet names the file."""
    path = name if "://" in name else re.sub(r"(?<![^/])(\./+)+|(?<=/)/+", "", name.replace("\\", "/"))
    return list(dict.fromkeys([name, path, *([] if "/" in path else [f"v_{path}"])]))


def settle_names(questions: Sequence[Question], find: Callable[[str], str | None]) -> list[Question]:
    """Where several columns may name the video, keeps the one whose names `find` knows. It is one for all rows."""
    find = cache(find)
    tables: dict[tuple[str, ...], set[Names]] = defaultdict(set)  # an imported table may join several
    for names in filter(None, map(_names, questions)):
        tables[tuple(column for column, _ in names)].add(names)
    chosen = {}
    for columns, rows in tables.items():
        place = _best_column(columns, sorted(rows), find)
        chosen.update({names: names[place][1] for names in rows})
    return [replace(q, video=chosen.get(_names(q), q.video), names=()) if q.names else q for q in questions]


def _names(question: Question) -> Names:
    """None once a program has given the question another video."""
    return question.names if question.names and question.names[0][1] == question.video else ()


def _best_column(columns: tuple[str, ...], rows: list[Names], find: Callable[[str], str | None]) -> int:
    found = [[find(names[place][1]) for names in rows] for place in range(len(columns))]
    counts = [sum(map(bool, videos)) for videos in found]
    best = counts.index(max(counts))
    # A few numbers may be files' names by chance. A column that mostly fits is a real rival.
    rivals = [place for place, count in enumerate(counts) if 2 * count > counts[best] and columns[best] != "video"]
    for place in rivals:
        for ours, theirs in zip(found[best], found[place], strict=True):
            if ours and theirs and ours != theirs:
                raise FramesiftError(
                    f"The columns {columns[best]} and {columns[place]} name different videos for one question, "
                    f"such as {ours} and {theirs}. Call the right column video."
                )
    return best
