"""Which videos are removed, and how a running job learns of that without reading the index."""

import uuid

from framesift.schemas.store.index import LOG, Index, plan_name, read_records
from framesift.schemas.store.writing.files import StoreFiles

REMOVALS = "removals"  # has an empty file for each job that records any
LATEST_REMOVAL = f"{REMOVALS}/latest"  # a token that changes with each, so that writers needn't list that folder


def removed_ids(index: Index) -> set[str]:
    """Not those that a later job was asked to extract again."""
    removed = set(index.ids("removed"))
    return removed.difference(index.ids("pending")) if removed else removed


class Removals:
    def __init__(self, files: StoreFiles) -> None:
        self.files, self.folder = files, files.folder
        self._jobs_by_token: dict[bytes | None, set[int]] = {None: set()}
        self._ids_by_job: dict[int, set[str]] = {}

    def announce(self, job: int) -> None:
        self.folder.write(f"{REMOVALS}/{job}", b"")
        self.folder.write(LATEST_REMOVAL, uuid.uuid4().hex.encode())

    def since(self, job: int) -> set[str]:
        """The ids that later jobs have removed."""
        token = self.folder.read(LATEST_REMOVAL, 0, 32) if self.folder.has(LATEST_REMOVAL) else None
        if token not in self._jobs_by_token:
            self._jobs_by_token[token] = self.files.numbers_in(REMOVALS)
        return {video for other in self._jobs_by_token[token] if other > job for video in self._removed_by(other)}

    def _removed_by(self, job: int) -> set[str]:
        """None yet, if it has announced them and not written its plan."""
        if job not in self._ids_by_job and self.folder.has(f"{LOG}/{plan_name(job)}"):
            facts = read_records(self.folder, [plan_name(job)])
            self._ids_by_job[job] = {fact.id for fact in facts if fact.status == "removed"}
        return self._ids_by_job.get(job, set())
