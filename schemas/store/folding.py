"""Which records of a log still hold. The later job wins, whichever wrote last, so a stale writer changes nothing."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from framesift.schemas.store.pages import Pages
from framesift.schemas.store.records import STATUSES, Status, numbers


def fold(log: Pages, statuses: np.ndarray) -> np.ndarray:
    """Their places, in the order of their ids and then their jobs."""
    video, job = _ranks(log.column("id")), log.numbers("job", "int32")
    is_intent, is_rejected = has_status(statuses, "pending", "withdrawn"), has_status(statuses, "rejected")
    is_overruled = _is_overruled(log, video, is_rejected, has_status(statuses, "stored"))

    features = _last_of_each(video, job, ~is_intent & ~is_rejected)
    settled_by = np.full(len(log), -1, np.int32)
    np.maximum.at(settled_by, video[~is_intent], job[~is_intent])
    is_open = is_intent & (job > settled_by[video])
    has_reason = np.zeros(len(log), bool)
    has_reason[is_open] = numbers(log.take(np.flatnonzero(is_open), ["reason"])["reason"].is_valid(), "int8")
    # A source that has gone bad never costs a video the features that it has.
    is_verdict = (~is_intent & ~is_overruled) | (has_status(statuses, "withdrawn") & has_reason)
    rejections = _last_of_each(video, job, is_verdict) if is_rejected.any() else features
    rejections = rejections[is_rejected[rejections]]
    intents = _last_of_each(video, 2 * job + has_reason, is_open)  # in one job, why it failed comes after its plan
    pending = intents[has_status(statuses[intents], "pending")]
    return _sorted(video, job, np.concatenate([features, rejections, pending]))


def has_status(statuses: np.ndarray, *wanted: Status) -> np.ndarray:
    return np.array([status in wanted for status in STATUSES])[statuses]


def _is_overruled(log: Pages, video: np.ndarray, is_rejected: np.ndarray, is_stored: np.ndarray) -> np.ndarray:
    """Bytes that one job decoded can't be bad, whatever another job ran into."""
    was_rejected, was_stored, is_overruled = np.zeros((3, len(log)), bool)
    was_rejected[video[is_rejected]] = was_stored[video[is_stored]] = True
    places = np.flatnonzero((was_rejected & was_stored)[video])
    content = video[places].astype(np.int64) * len(places) + _ranks(log.take(places, ["content_hash"])["content_hash"])
    is_overruled[places] = is_rejected[places] & np.isin(content, content[is_stored[places]])
    return is_overruled


def _last_of_each(group: np.ndarray, rank: np.ndarray, among: np.ndarray) -> np.ndarray:
    ordered = _sorted(group, rank, np.flatnonzero(among))
    return ordered[np.diff(group[ordered], append=-1) != 0]


def _sorted(group: np.ndarray, rank: np.ndarray, places: np.ndarray) -> np.ndarray:
    return places[np.argsort(group[places].astype(np.int64) << 32 | rank[places], kind="stable")]


def _ranks(column: pa.ChunkedArray) -> np.ndarray:
    """Numbers that are ordered, and equal, as the texts are."""
    chunks = column.dictionary_encode(null_encoding="encode").chunks
    del column  # frees the texts before they are sorted
    if not chunks:
        return np.empty(0, np.int32)
    order = numbers(pa.chunked_array([pc.array_sort_indices(chunks[-1].dictionary)]), "int32")
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order))
    return ranks[numbers(pa.chunked_array([chunk.indices for chunk in chunks]), "int32")]
