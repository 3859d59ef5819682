"""A score and what a reader must know about it, in the same words on the page and in the terminal."""

from framesift.models.qa.compare.results import Comparison
from framesift.models.qa.scoring.evaluation import Evaluation
from framesift.models.qa.scoring.intervals import Difference

FEW = 20
PRIORS = {"guess": "a simple guess", "blind": "a trained blind model"}
ON_TRAINING = "are about training videos, so this is not a held-out score."
ON_VALIDATION = "are about validation videos, which picked the best epoch, so this is not a held-out score."
IN_SEEN_GROUPS = "share a group or footage with training or validation videos, so this is not held out by group."
SKIPPED = "were skipped, because their videos aren't in the store."
MAYBE_ON_TRAINING = (
    "This may not be a held-out score: the run is from framesift 0.2.0, and can't tell its training videos in this "
    "store. Run its `framesift train` command once more, which records them."
)


def written(figure: float, metric: str) -> str:
    return f"{figure:.1%}" if metric == "accuracy" else f"{figure:.2f}"


def type_rows(report: Evaluation) -> list[tuple[str, int, float, float]]:
    """Each type's name, questions, figure and prior."""
    return [(name, n, report.by_type[name], report.prior_by_type[name]) for name, n in report.questions_by_type.items()]


def certainty(report: Evaluation) -> list[str]:
    """The figure's range, and what can be said of it beside the prior."""
    lines = []
    if report.interval:
        low, high = (written(end, report.metric) for end in report.interval)
        lines.append(f"95% range: {low} to {high}, from {report.groups:,} videos or groups.")
    return [*lines, f"Against {prior_name(report)}: {verdict(report.difference, report.metric)}"]


def prior_name(scored: Evaluation | Comparison) -> str:
    return f"{PRIORS[scored.prior_kind]} without the video"


def verdict(difference: Difference, metric: str) -> str:
    scale, style, unit = (100, "+.1f", " points") if metric == "accuracy" else (1, "+.2f", "")
    value = f"{scale * difference.value:{style}}{unit}"
    if difference.interval is None:
        return f"{value}, which one video or group can't tell from chance."
    low, high = (f"{scale * end:{style}}" for end in difference.interval)
    if difference.within_interval:
        return f"{value} ({low} to {high}), which is within the range of chance."
    is_better = (difference.value > 0) == (metric == "accuracy")
    return f"{value} ({low} to {high}), so it is {'better' if is_better else 'worse'}."


def caveats(report: Evaluation) -> list[str]:
    notes = not_held_out(report)
    notes += counted(report.unknown_answers, "have an answer outside the training vocabulary, and count as wrong.")
    notes += counted(report.skipped, SKIPPED)
    if report.prior_val_figure is None:
        notes.append("The run has no blind model, which may beat the guess. Its `framesift train` command adds one.")
    if report.questions < FEW:
        notes.append(f"With fewer than {FEW} questions, the figure is a rough one.")
    return notes


def not_held_out(scored: Evaluation | Comparison) -> list[str]:
    if scored.on_training_videos is None:
        return [MAYBE_ON_TRAINING]
    notes = counted(scored.on_training_videos, ON_TRAINING) + counted(scored.on_validation_videos, ON_VALIDATION)
    return notes + counted(scored.in_seen_groups, IN_SEEN_GROUPS)


def counted(questions: int | None, what: str) -> list[str]:
    return [f"{questions:,} questions {what}"] if questions else []
