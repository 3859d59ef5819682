"""`compare`: train several variants over several seeds, and score them on the same test questions."""

import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from statistics import fmean
from typing import Unpack

import msgspec
import numpy as np
from msgspec import Struct

from framesift.models.hardware import resolve_devices
from framesift.models.qa.compare.results import Comparison, Spread, VariantResult
from framesift.models.qa.compare.variants import Changes, Variant, blaming, plan_variants
from framesift.models.qa.compare.workers import train_all
from framesift.models.qa.data.training_data import TrainingData
from framesift.models.qa.data.video_ids import digest, fingerprint
from framesift.models.qa.run import Run
from framesift.models.qa.run_files import LAST, PRIOR
from framesift.models.qa.scoring.evaluation import Marked, evaluate
from framesift.models.qa.scoring.intervals import Resampling
from framesift.models.qa.scoring.prior import PriorKind
from framesift.models.qa.settings import SetupOptions, TrainingOptions, split_options
from framesift.models.qa.training.plan import TrainingPlan
from framesift.models.qa.training.trainer import TrainingProgress
from framesift.schemas import Store, UsageError
from framesift.schemas.io import Folder, Location
from framesift.schemas.questions.table import Questions, as_rows
from framesift.schemas.store.reader import as_store

SCORE, MOST_SEEDS = "test.json", 1000


class Score(Struct, frozen=True):
    """Kept in the run's folder, so that a finished run costs nothing the next time."""

    tested: str  # a fingerprint of the weights' epoch and of the test questions
    figure: float
    by_type: dict[str, float]
    other_figures: dict[str, float]
    prior: float
    prior_kind: PriorKind
    prior_val_figure: float | None
    prior_by_type: dict[str, float]
    on_training_videos: int
    on_validation_videos: int
    in_seen_groups: int
    marks: Marked


def compare(
    store: Store | Location,
    questions: Questions,
    out_dir: Location,
    variants: Mapping[str, Changes] | Iterable[str],
    *,
    seeds: int | Iterable[int] = 3,
    on_progress: Callable[[str, TrainingProgress], None] = lambda variant, progress: None,
    **options: Unpack[TrainingOptions],
) -> Comparison:
    """Trains each variant with each seed, unless `out_dir` has that run already.

    `train`'s keywords hold for all variants. `variants` maps each name to what it changes: `store`, any of the
    settings, or an option of its model, as in {"full": {}, "no SLC": {"slc": False}, "TMCF": {}}.
    A variant that is named after a model is that model, so a list of models will do too.
    """
    setup, settings = split_options(options)
    seeds = list(dict.fromkeys(seeds)) if isinstance(seeds, Iterable) else range(seeds)
    if "seed" in settings or not 0 < len(seeds) <= MOST_SEEDS:
        raise UsageError(f"A comparison takes its seeds from --seeds, and needs 1 to {MOST_SEEDS} of them.")
    if not isinstance(variants, Mapping):
        variants = {name: {"model": name.lower()} for name in ([variants] if isinstance(variants, str) else variants)}
    if not variants or not all(name.strip() for name in variants):
        raise UsageError("A comparison needs at least one variant, and each needs a name.")
    devices, store, asked = resolve_devices(setup["device"]), as_store(store), as_rows(questions)
    planned = plan_variants(store, asked, Folder(out_dir), variants, seeds, settings, setup["skip_missing"])

    jobs = [(variant.name, plan) for variant in planned for plan in variant.plans if _has_work(plan, setup)]
    train_all(jobs, devices, setup, on_progress)
    scores = {}
    for variant in planned:
        with blaming(variant.name):
            scores[variant.name] = [_score(plan.run, plan.data, str(devices[0])) for plan in variant.plans]
    return _comparison(planned, scores)


def _has_work(plan: TrainingPlan, setup: SetupOptions) -> bool:
    """A finished run may still lack its blind model or its curves."""
    lacks_files = plan.lacks_prior or setup["tensorboard"]
    return not plan.run.stops_after(plan.run.history) or (lacks_files and LAST in plan.run.folder.names())


def _comparison(variants: list[Variant], scores: dict[str, list[Score]]) -> Comparison:
    run, data = variants[0].plans[0].run, variants[0].plans[0].data
    firsts, sign = [of_seeds[0] for of_seeds in scores.values()], 1 if run.task.higher_is_better else -1
    # Variants may have learned from different rows, and so have different priors.
    prior = max(firsts, key=lambda each: -math.inf if each.prior_val_figure is None else sign * each.prior_val_figure)
    # One store may show copies that another hides.
    resampling = min((Resampling(each.marks.group) for each in firsts), key=lambda each: each.count)
    marks = {name: np.mean([each.marks.model for each in of_seeds], 0).tolist() for name, of_seeds in scores.items()}
    return Comparison(
        task=str(run.settings.task),
        metric=run.task.metric,
        seeds=[plan.run.settings.seed for plan in variants[0].plans],
        questions=len(data.test),
        groups=resampling.count,
        skipped=len(data.absent),
        on_training_videos=max(each.on_training_videos for each in firsts),
        on_validation_videos=max(each.on_validation_videos for each in firsts),
        in_seen_groups=max(each.in_seen_groups for each in firsts),
        prior=prior.prior,
        prior_kind=prior.prior_kind,
        prior_interval=resampling.interval(prior.marks.prior, run.task.metric),
        prior_by_type=prior.prior_by_type,
        variants=[_result(variant, scores[variant.name], marks, prior, resampling) for variant in variants],
    )


def _score(run: Run, data: TrainingData, device: str) -> Score:
    weights = run.manifest.data, run.best_of(run.history), PRIOR in run.folder.names()
    tested = digest((weights, data.test, fingerprint(data.test, data.contents), [row.group for row in data.fitted]))
    with suppress(msgspec.DecodeError):
        saved = msgspec.json.decode(run.folder.read_if_present(SCORE) or b"", type=Score)
        if saved.tested == tested:
            return saved
    # On a copy of the run, which would otherwise keep its model in memory until the comparison ends.
    evaluation = evaluate(Run(run.folder, run.manifest), data.store, data.test, device=device)
    score = msgspec.convert(vars(evaluation) | {"tested": tested}, Score)
    run.folder.write(SCORE, msgspec.json.encode(score))
    return score


def _result(
    variant: Variant, scores: list[Score], marks: dict[str, list[float]], prior: Score, resampling: Resampling
) -> VariantResult:
    def spreads(figures: list[dict[str, float]]) -> dict[str, Spread]:
        return {name: Spread.of([of_seed[name] for of_seed in figures]) for name in figures[0]}

    runs, store = [plan.run for plan in variant.plans], variant.plans[0].data.store
    own = marks[variant.name]
    sample_bytes = 2 * sum(math.prod(stream.shape) for stream in store.recipe.streams.values())
    return VariantResult(
        name=variant.name,
        store=str(store.folder),
        settings={name: value for name, value in runs[0].settings.flat().items() if name != "seed"},
        parameters=variant.parameters,
        bytes_per_video=round(sample_bytes * fmean(store.sample_counts)),
        figure=Spread.of([score.figure for score in scores]),
        interval=resampling.interval(own, runs[0].task.metric),
        difference=resampling.difference(own, prior.marks.prior),
        differences={name: resampling.difference(own, marks[name]) for name in marks if name != variant.name},
        by_type=spreads([score.by_type for score in scores]),
        other_figures=spreads([score.other_figures for score in scores]),
        runs=[str(run.folder) for run in runs],
    )
