"""Videos in, features out: as one call, or as Beam transforms."""

from typing import TYPE_CHECKING

from framesift.schemas.lazy import lazy_exports

if TYPE_CHECKING:
    from framesift.pipeline.asking import ask
    from framesift.pipeline.exchange.exporting import export_features
    from framesift.pipeline.exchange.importing import import_features
    from framesift.pipeline.extracting import Progress, Report, extract
    from framesift.pipeline.extractor import extract_video
    from framesift.pipeline.previewing import Sampling, sample_video
    from framesift.pipeline.transforms import ExtractFeatures, ExtractToStore

__getattr__, __dir__, __all__ = lazy_exports(
    __name__,
    {
        "asking": ["ask"],
        "exchange.exporting": ["export_features"],
        "exchange.importing": ["import_features"],
        "extracting": ["Progress", "Report", "extract"],
        "extractor": ["extract_video"],
        "previewing": ["Sampling", "sample_video"],
        "transforms": ["ExtractFeatures", "ExtractToStore"],
    },
)
