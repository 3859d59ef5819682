"""`compare`: train several variants over several seeds, and score them on the same test questions."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from statistics import fmean, stdev
from typing import Any, Unpack

import msgspec
from msgspec import Struct

from framesift.models.qa.compare.variants import Changes, Variant, blaming, plan_variants
from framesift.models.qa.data.training_data import TrainingData
from framesift.models.qa.data.video_ids import digest, fingerprint
from framesift.models.qa.run import Run
from framesift.models.qa.scoring.evaluation import evaluate
from framesift.models.qa.settings import TrainingOptions, split_options
from framesift.models.qa.training.trainer import TrainingProgress, Workbench
from framesift.schemas import Store, UsageError
from framesift.schemas.io import Folder, Location
from framesift.schemas.questions.table import Questions, as_rows
from framesift.schemas.store.reader import as_store

SCORE, MOST_SEEDS = "test.json", 1000
MOST_TYPES = 8  # columns of the table; the JSON has them all


class Spread(Struct, frozen=True):
    mean: float
    std: float | None  # the sample standard deviation; one seed has none
    values: list[float]  # one for each seed

    @classmethod
    def of(cls, values: Sequence[float]) -> "Spread":
        return cls(fmean(values), stdev(values) if len(values) > 1 else None, list(values))


class VariantResult(Struct, frozen=True):
    name: str
    store: str
    settings: dict[str, Any]
    parameters: int
    bytes_per_video: int  # of the store's features, before compression
    figure: Spread
    by_type: dict[str, Spread]
    other_figures: dict[str, Spread]
    runs: list[str]


class Comparison(Struct, frozen=True):
    """What `compare` returns: each variant's test figures over the seeds."""

    task: str
    metric: str  # "accuracy" or "mse"
    seeds: list[int]
    questions: int  # in the test split, which all variants share
    skipped: int  # questions of any split whose video some store lacks
    on_training_videos: int
    on_validation_videos: int
    prior: float  # the figure for a guess that never sees the video
    prior_by_type: dict[str, float]
    variants: list[VariantResult]

    def summary(self) -> dict[str, Any]:
        """What `framesift compare --json` prints."""
        return msgspec.to_builtins(self)

    def table(self) -> str:
        """Markdown, aligned so that it reads in a terminal too."""
        types = list(self.prior_by_type)[:MOST_TYPES] if len(self.prior_by_type) > 1 else []
        lines = [["variant", self.metric, *types, "parameters", "kB a video"]]
        for row in self.variants:
            figures = (
                self._cell(spread.mean, spread.std) for spread in (row.figure, *map(row.by_type.__getitem__, types))
            )
            lines.append([row.name, *figures, f"{row.parameters / 1e6:.2f}M", f"{row.bytes_per_video / 1e3:,.0f}"])
        priors = (self.prior, *(self.prior_by_type[name] for name in types))
        lines.append(["without video", *map(self._cell, priors), "", ""])

        lines = [[" ".join(cell.split()).replace("|", r"\|") for cell in line] for line in lines]
        first, *rest = (max(3, *map(len, column)) for column in zip(*lines, strict=True))
        lines.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in rest)])
        return "\n".join(
            f"| {' | '.join([name.ljust(first), *map(str.rjust, cells, rest)])} |" for name, *cells in lines
        )

    def _cell(self, figure: float, std: float | None = None) -> str:
        scale, style, unit = (100, ".1f", "%") if self.metric == "accuracy" else (1, ".2f", "")
        return f"{scale * figure:{style}}{unit}" + ("" if std is None else f" ± {scale * std:{style}}")


class Score(Struct, frozen=True):
    """Kept in the run's folder, so that a finished run costs nothing the next time."""

    tested: str  # a fingerprint of the weights' epoch and of the test questions
    figure: float
    by_type: dict[str, float]
    other_figures: dict[str, float]
    prior: float
    prior_by_type: dict[str, float]
    on_training_videos: int
    on_validation_videos: int


def compare(
    store: Store | Location,
    questions: Questions,
    out_dir: Location,
    variants: Mapping[str, Changes],
    *,
    seeds: int | Iterable[int] = 3,
    on_progress: Callable[[str, TrainingProgress], None] = lambda variant, progress: None,
    **options: Unpack[TrainingOptions],
) -> Comparison:
    """Trains each variant with each seed, unless `out_dir` has that run already.

    `train`'s keywords hold for all variants. `variants` maps each name to what it changes: `store`, any of the
    settings, or an option of its model, as in {"full": {}, "no SLC": {"slc": False}, "TMCF": {"model": "tmcf"}}.
    """
    setup, settings = split_options(options)
    seeds = range(seeds) if isinstance(seeds, int) else list(dict.fromkeys(seeds))
    if "seed" in settings or not 0 < len(seeds) <= MOST_SEEDS:
        raise UsageError(f"A comparison takes its seeds from --seeds, and needs 1 to {MOST_SEEDS} of them.")
    if not variants or not all(name.strip() for name in variants):
        raise UsageError("A comparison needs at least one variant, and each needs a name.")
    bench, store, asked = Workbench(setup), as_store(store), as_rows(questions)
    planned = plan_variants(store, asked, Folder(out_dir), variants, seeds, settings, setup["skip_missing"])

    results, firsts = [], []
    for variant in planned:
        with blaming(variant.name):
            for plan in variant.plans:
                if not plan.run.stops_after(plan.run.history):
                    bench.carry_out(plan, partial(on_progress, variant.name))
            scores = [_score(plan.run, plan.data, setup["device"]) for plan in variant.plans]
        results.append(_result(variant, scores))
        firsts.append(scores[0])

    run, data, score = plan.run, plan.data, scores[0]
    return Comparison(
        task=str(run.settings.task),
        metric=run.task.metric,
        seeds=[plan.run.settings.seed for plan in variant.plans],
        questions=len(data.test),
        skipped=data.counts["skipped"],
        # One store may show copies that another hides.
        on_training_videos=max(each.on_training_videos for each in firsts),
        on_validation_videos=max(each.on_validation_videos for each in firsts),
        prior=score.prior,
        prior_by_type=score.prior_by_type,
        variants=results,
    )


def _score(run: Run, data: TrainingData, device: str) -> Score:
    tested = digest((run.manifest.data, run.best_of(run.history), data.test, fingerprint(data.test, data.contents)))
    with suppress(msgspec.DecodeError):
        saved = msgspec.json.decode(run.folder.read_if_present(SCORE) or b"", type=Score)
        if saved.tested == tested:
            return saved
    # On a copy of the run, which would otherwise keep its model in memory until the comparison ends.
    evaluation = evaluate(Run(run.folder, run.manifest), data.store, data.test, device=device)
    score = msgspec.convert(vars(evaluation) | {"tested": tested}, Score)
    run.folder.write(SCORE, msgspec.json.encode(score))
    return score


def _result(variant: Variant, scores: list[Score]) -> VariantResult:
    def spreads(figures: list[dict[str, float]]) -> dict[str, Spread]:
        return {name: Spread.of([of_seed[name] for of_seed in figures]) for name in figures[0]}

    runs, store = [plan.run for plan in variant.plans], variant.plans[0].data.store
    shapes = (stream.shape for stream in store.recipe.streams.values())
    return VariantResult(
        name=variant.name,
        store=str(store.folder),
        settings={name: value for name, value in runs[0].settings.flat().items() if name != "seed"},
        parameters=variant.parameters,
        bytes_per_video=2 * store.recipe.sampler.samples * sum(map(math.prod, shapes)),
        figure=Spread.of([score.figure for score in scores]),
        by_type=spreads([score.by_type for score in scores]),
        other_figures=spreads([score.other_figures for score in scores]),
        runs=[str(run.folder) for run in runs],
    )
