"""The two papers' ablation tables, measured on generated videos with small networks and small models.

    python -m benchmarks.qa_ablations {grid,samples,modules,modules-count,fusion} [--work DIR]

grid, samples            MSTR's Tables 2 and 3
modules, modules-count   MSTR's Table 4, on open questions and on counts
fusion                   TMCF's Table 7

Stores and runs stay in the work folder, so an interrupted benchmark goes on where it stopped.
"""

from benchmarks.qa_common import chosen_case
from framesift.cli.demo.scenes import write_collection
from framesift.models import compare
from framesift.pipeline import extract
from tests.splits import with_splits

SMALL = {"task": "open", "word_vectors": "none", "options": {"size": 64}, "batch_size": 16, "epochs": 12}
MSTR, TMCF = SMALL | {"learning_rate": 1e-3}, SMALL | {"model": "tmcf"}
RECIPE = """
streams.appearance = {{ network = "resnet18", size = {size} }}
streams.motion = {{ network = "resnet18-differences", size = 64 }}
"""


def small_store(work, samples=4, size=128):
    store, recipe = work / f"{samples}-samples-{size}.zarr", work / f"{size}.toml"
    recipe.write_text(RECIPE.format(size=size))
    extract(work / "videos", store, recipe=recipe, samples=samples)
    return store


def grid_store(work, grid):
    """Only pictures of 224×224 leave ResNet's last layer with 7×7 cells."""
    usual, store = small_store(work, samples=2, size=224), work / f"grid-{grid}.zarr"
    if grid == 4:
        return usual
    extract(None, store, regenerate_from=usual, grid=grid)
    return store


def grid(work):
    variants = {f"{n}×{n}": {"store": grid_store(work, n)} for n in (1, 2, 4, 7)}
    return grid_store(work, 4), variants, MSTR


def samples(work):
    return small_store(work), {f"N={n}": {"store": small_store(work, n)} for n in (1, 2, 4, 8, 16)}, MSTR


def modules(work):
    parts = ("appearance", "motion", "SLC", "S-V2Q", "TLI", "T-V2Q")
    without = {f"w/o {part}": {part.lower().replace("-", "_"): False} for part in parts}
    return small_store(work), {"MSTR": {}, **without}, MSTR


def modules_count(work):
    store, variants, settings = modules(work)
    return store, variants, settings | {"task": "count"}


def fusion(work):
    variants = {name: {"fusion": name.lower(), "samb": False} for name in ("AMU", "ADD", "MCF", "TMCF")}
    variants |= {f"TMCF, balance {factor}": {"samb": False, "balance": factor} for factor in (2, 0.5)}
    return small_store(work), variants | {"TMCF, SAMB": {}}, TMCF


def main():
    case, arguments = chosen_case(__doc__, "qa_ablations", (grid, samples, modules, modules_count, fusion))
    questions = with_splits(write_collection(arguments.work / "videos", 192), test=48, val=16)
    store, variants, settings = case(arguments.work)
    print(compare(store, questions, arguments.work / arguments.case, variants, **settings).table())


if __name__ == "__main__":
    main()
