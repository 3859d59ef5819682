"""Which video is which. A run knows its videos by their content, whatever a store calls them."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from framesift.models.qa.data.video_ids import with_store_ids
from framesift.models.qa.run import Manifest, Run
from framesift.schemas import Store
from framesift.schemas.questions import SPLITS, Question, Split
from framesift.schemas.questions.splits import assign_splits

Contents = Mapping[str, str]  # by video id


def contents_of(store: Store) -> Contents:
    """Each video's file hash. An imported video has no file, so its features' checksums stand in."""
    hashes = {video: content for video, content in store.content_hashes().items() if content}
    if len(hashes) == len(store):
        return hashes
    return {
        record.id: record.content_hash or f"features {record.checksums}" for record in store.index.records("stored")
    }


def has_file_hashes(store: Store) -> bool:
    return all(store.content_hashes().values())


def videos_by_split(rows: Sequence[Question], contents: Contents) -> dict[Split, dict[str, str]]:
    return {split: {row.video: contents[row.video] for row in rows if row.split == split} for split in SPLITS}


def fingerprint(rows: Sequence[Question], contents: Contents) -> str:
    return digest([(q.split, contents[q.video], q.question, q.choices, q.answer) for q in rows])


def digest(facts: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(facts)).hexdigest()[:16]


def made_splits(manifest: Manifest, here: Contents) -> dict[str, Split]:
    """The splits that a run made, by the ids that its videos have here."""
    there = manifest.contents
    made = {video: split for video, split in manifest.splits.items() if video in there}
    # Where copies lie in different splits, a further copy joins the one that the model has seen most of.
    of_content = {there[video]: split for split in reversed(SPLITS) for video in made if made[video] == split}
    found = {video: of_content[content] for video, content in here.items() if content in of_content}
    return found | {video: split for video, split in made.items() if here.get(video) == there[video]}


def with_contents(run: Run, store: Store, questions: Sequence[Question]) -> Manifest:
    """The run's manifest, with its `videos` if they can be known.

    A run of 0.2.0 has only ids, and one digest of its rows with their ids and file hashes. So if this store's videos of
    those names give that digest, they are the run's. `questions` stand in for the run's own, if it has no copy.
    """
    manifest = run.manifest
    if manifest.videos is not None:
        return manifest
    rows = run.questions_if_readable() or assign_splits(with_store_ids(questions, store), manifest.splits, "train")
    ids = {row.video for row in rows}
    found = _namesakes(ids, store) if has_file_hashes(store) else {video: video for video in ids & set(store)}
    fitted = [row for split in ("train", "val") for row in rows if row.split == split]
    if any(row.video not in found for row in fitted):
        return manifest
    hashes, here = store.content_hashes(), contents_of(store)
    facts = [(q.split, q.video, hashes[found[q.video]], q.question, q.choices, q.answer) for q in fitted]
    if digest(facts) != manifest.data:
        return manifest
    contents = {video: here[namesake] for video, namesake in found.items()}
    videos = videos_by_split([row for row in rows if row.video in found], contents)
    return replace(manifest, videos=videos, data=fingerprint(fitted, contents))


def _namesakes(ids: Iterable[str], store: Store) -> dict[str, str]:
    """For each id, the same one in the store, or else the only one that ends most like it, as under another root."""
    with_tail = defaultdict(list)
    for video in store:
        for tail in _tails(video):
            with_tail[tail].append(video)
    with_tail.update({video: [video] for video in store})
    closest = {video: next(filter(None, map(with_tail.get, _tails(video))), []) for video in ids}
    return {video: alike[0] for video, alike in closest.items() if len(alike) == 1}


def _tails(video: str) -> list[str]:
    parts = video.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
