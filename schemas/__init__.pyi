from .errors import (
    BadVideoError as BadVideoError,
    DamagedStoreError as DamagedStoreError,
    FramesiftError as FramesiftError,
    UnknownVideoError as UnknownVideoError,
    UsageError as UsageError,
)
from .features import VideoFeatures as VideoFeatures
from .recipe import Recipe as Recipe, Sampler as Sampler, Stream as Stream
from .similarity.copies import duplicates as duplicates
from .similarity.ranking import Hit as Hit
from .store.care.copying import copy as copy
from .store.care.listing import Entry as Entry, ls as ls
from .store.care.removal import Removal as Removal, remove as remove
from .store.care.verification import verify as verify
from .store.reader import Store as Store, open_store as open_store
from .store.records import Record as Record
