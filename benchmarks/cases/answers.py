"""What the blind model adds to a training run, and how soon `info` describes one. The data are those of `training`."""

import time

from benchmarks.cases.training import make_data
from benchmarks.harness import FRAMESIFT, Row, run
from framesift import models
from framesift.models.qa.settings import model_class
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


def _seconds_to_resume(store, table, trained):
    start = time.perf_counter()
    models.train(store, table, trained.folder.url)
    return time.perf_counter() - start
