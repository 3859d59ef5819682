"""What a reader must know about a score, in the same words on the page and in the terminal."""

from framesift.models.qa.compare.comparison import Comparison
from framesift.models.qa.scoring.evaluation import Evaluation

FEW = 20
ON_TRAINING = "are about training videos, so this is not a held-out score."
ON_VALIDATION = "are about validation videos, which picked the best epoch, so this is not a held-out score."
SKIPPED = "were skipped, because their videos aren't in the store."
MAYBE_ON_TRAINING = (
    "This may not be a held-out score: the run is from framesift 0.2.0, and can't tell its training videos in this "
    "store. Run its `framesift train` command once more, which records them."
)


def caveats(report: Evaluation) -> list[str]:
    notes = not_held_out(report)
    notes += counted(report.unknown_answers, "have an answer outside the training vocabulary, and count as wrong.")
    notes += counted(report.skipped, SKIPPED)
    if report.questions < FEW:
        notes.append(f"With fewer than {FEW} questions, the figure is a rough one.")
    return notes


def not_held_out(scored: Evaluation | Comparison) -> list[str]:
    if scored.on_training_videos is None:
        return [MAYBE_ON_TRAINING]
    return counted(scored.on_training_videos, ON_TRAINING) + counted(scored.on_validation_videos, ON_VALIDATION)


def counted(questions: int | None, what: str) -> list[str]:
    return [f"{questions:,} questions {what}"] if questions else []
