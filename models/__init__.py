"""Networks: feature backbones, question-answering models and their trainer. Needs no Beam."""

from typing import TYPE_CHECKING

from framesift.schemas.lazy import lazy_exports

if TYPE_CHECKING:
    from framesift.models.features.catalogue import register_backbone
    from framesift.models.qa.answering import Answer, answer
    from framesift.models.qa.comparison import Comparison, compare
    from framesift.models.qa.dataset import Dataset
    from framesift.models.qa.evaluation import Report, evaluate
    from framesift.models.qa.run import Run, open_run
    from framesift.models.qa.trainer import train

__getattr__, __dir__, __all__ = lazy_exports(
    __name__,
    {
        "features.catalogue": ["register_backbone"],
        "qa.answering": ["Answer", "answer"],
        "qa.comparison": ["Comparison", "compare"],
        "qa.dataset": ["Dataset"],
        "qa.evaluation": ["Report", "evaluate"],
        "qa.run": ["Run", "open_run"],
        "qa.trainer": ["train"],
    },
)
