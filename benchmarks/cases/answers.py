"""What the blind model adds to a run, how fast the aligned one trains, and how soon `info` describes a run.

The data are those of `training`.
"""

import os
import time
from unittest.mock import patch

from benchmarks.cases.training import make_data
from benchmarks.harness import FRAMESIFT, Row, run
from framesift import models
from framesift.models.qa.settings import model_class
from framesift.models.recipes.resolver import resolve_recipe
from tests.hf_models import write_siglip
from tests.stores import recipe_for

RECIPES = {
    "mstr": recipe_for({"appearance": (4, 4, 2048), "motion": (2048,)}),
    "tmcf": recipe_for({"appearance": (4096,), "motion": (4096,)}, samples=20),
}


def priors(data, scratch):
    for model, recipe in RECIPES.items():
        store, table = make_data(scratch / model, recipe, videos=100)
        trained = models.train(store, table, scratch / model / "run", model=model, epochs=2, word_vectors="none")
        whole = trained.history[-1].seconds * model_class(model).defaults["epochs"]

        # A run that lacks its blind model gets just that when it is trained again.
        idle = _seconds_to_resume(store, table, trained)
        trained.folder.delete("prior.pt")
        added = _seconds_to_resume(store, table, trained) - idle
        yield Row("the blind model behind `prior`", added, "s", f"all {model.upper()}'s epochs, from one", whole, "10×")
    yield Row("`info` on a run", run(*FRAMESIFT, "info", trained.folder.url).seconds, "s", target="under 1 s")


def aligned(data, scratch):
    """Both models read one store with SigLIP 2 base's shapes. Texts are embedded before the timed epoch."""
    recipe = resolve_recipe("siglip", {"appearance": write_siglip(scratch / "model", channels=768)})
    store, table = make_data(scratch, recipe, videos=1200)

    def rate(model):
        trained = models.train(store, table, scratch / f"{model}-run", model=model, epochs=2, word_vectors="none")
        return trained.manifest.counts["train"] / trained.history[-1].seconds

    with patch.dict(os.environ, TORCH_HOME=str(scratch)):  # keeps made-up texts out of the real cache
        ours, theirs = rate("aligned"), rate("mstr")
    yield Row(
        "`train`, aligned, an epoch with validation, without embedding", ours, "questions/s", "MSTR", theirs, "5×"
    )


def _seconds_to_resume(store, table, trained):
    start = time.perf_counter()
    models.train(store, table, trained.folder.url)
    return time.perf_counter() - start
