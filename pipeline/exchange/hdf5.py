"""What export and import agree on about the field's HDF5 files."""

import csv
import io
from collections.abc import Mapping
from types import ModuleType

from framesift.schemas import FramesiftError
from framesift.schemas.io.tables import FORMULA_STARTS, write_csv

HCRN_DATASETS = {"appearance": "resnet_features", "motion": "resnext_features"}
AMU_DATASETS = {"appearance": "vgg", "motion": "c3d"}
MAPPING_SUFFIX = "ids.csv"
MAPPING_DATASET = "framesift_mapping"  # the same bytes, where they can't be parted from the features
RECIPE_ATTRIBUTE = "framesift_recipe"
PRECISION_ATTRIBUTE = "framesift_precision"
CONTENT_ATTRIBUTE = "framesift_content"  # equal in the files of one export


def h5py() -> ModuleType:
    try:
        import h5py
    except ImportError as error:
        raise FramesiftError("HDF5 files need another package: install framesift[hdf5]") from error
    return h5py


def encode_mapping(numbers: Mapping[str, int]) -> bytes:
    rows = [("id", "video"), *((number, video) for video, number in numbers.items())]
    return write_csv(rows, (*FORMULA_STARTS, "'")).encode()  # so that reading can always drop the first apostrophe


def decode_mapping(data: bytes) -> dict[int, str]:
    rows = csv.DictReader(io.StringIO(data.decode("utf-8-sig"), newline=""))
    return {int(row["id"]): row["video"].removeprefix("'") for row in rows}
