import math
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
from msgspec.structs import replace

from framesift.models import compare, evaluate, predict, train
from framesift.models.recipes.resolver import resolve_recipe
from framesift.models.text_tower import TextTower
from framesift.pipeline import ask, write_report
from framesift.schemas import FramesiftError, Recipe, UsageError, open_store
from framesift.schemas.questions import Question
from framesift.schemas.questions.question import LABEL_QUESTION
from tests.hf_models import write_siglip
from tests.models.qa.made_up import COLOURS, DEVICES, WAYS, assert_same_weights, make_questions, weights
from tests.splits import with_splits, with_videos_shuffled
from tests.stores import new_writer, recipe_for, start_job, stored

ALIGNED = {"model": "aligned", "options": {"size": 32}, "epochs": 3}
VIDEOS, SHOWN = 48, (*COLOURS, "cat", "dog")


@pytest.fixture(scope="module", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORCH_HOME", str(tmp_path_factory.mktemp("torch")))
        yield


def write_aligned_store(folder):
    """Video n looks like the words for colour n % 3, and moves way n % 2. Its first or last motion is marked.

    The videos `cat` and `dog` look like those words.
    """
    network, file = write_siglip(folder / "model"), folder / "model/model.safetensors"
    safetensors.torch.save_file(
        safetensors.torch.load_file(file) | {"logit_scale": torch.tensor([math.log(100)])}, file
    )
    recipe = resolve_recipe("siglip", {"appearance": network, "samples": 4})
    recipe = Recipe(recipe.sampler, recipe.streams | recipe_for({"motion": (2, 6)}).streams)
    looks = np.linalg.pinv(TextTower(recipe).embed([f"a video of {name}." for name in SHOWN])).T
    looks /= np.linalg.norm(looks, axis=1, keepdims=True)
    rng, videos = np.random.default_rng(0), {}
    for number, name in enumerate([*(f"v{n}" for n in range(VIDEOS)), "cat", "dog"]):
        motion = rng.random((4, 2, 6)) * 0.3
        motion[..., number % 2] += 2
        motion[-(number // 2 % 2), :, 5] += 4
        look = looks[SHOWN.index(name) if name in SHOWN else number % 3]
        videos[f"{name}.mp4"] = {"appearance": look + rng.normal(0, 0.002, (4, 32)), "motion": motion}
    writer = new_writer(folder / "store", recipe, shard_size=64)
    job, (task,) = start_job(writer, list(videos))
    writer.commit(job, task, [stored(*video) for video in videos.items()])
    writer.publish()
    return open_store(folder / "store")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return write_aligned_store(tmp_path_factory.mktemp("aligned"))


def questions(task="open"):
    rows = make_questions(task, VIDEOS)
    for number in range(VIDEOS) if task != "count" else ():
        choices = ("a square", "a circle") if task == "choice" else ()
        answer = (choices or ("first", "last"))[number // 2 % 2]
        rows.append(Question(f"v{number}", "When is it marked?", answer, choices, task))
    return with_splits(rows, test=10, val=8)


@pytest.fixture(scope="module")
def run(store, tmp_path_factory):
    return train(store, questions(), tmp_path_factory.mktemp("run"), device="cpu", **ALIGNED)


@pytest.fixture
def embedded(monkeypatch, tmp_path):
    """The texts that reach the tower, from an empty cache on."""
    texts, embed = [], TextTower.embed
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setattr(TextTower, "embed", lambda tower, some: (texts.extend(some), embed(tower, some))[1])
    return texts


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("task", ["open", "choice", "count"])
def test_it_learns_from_both_streams_and_from_the_order_of_samples(store, tmp_path, caplog, task, device):
    rows = questions(task)
    gone = [replace(row, video=f"gone-{row.video}") for row in rows[::3] if row.split == "train"]
    report = evaluate(
        train(store, rows + gone, tmp_path, device=device, skip_missing=True, **ALIGNED), store, device=device
    )
    assert report.figure < 0.3 < 2 < report.prior if task == "count" else report.figure > 0.9 > 0.7 > report.prior
    assert "without CUDA graphs" not in caplog.text


def test_labels_are_told_apart_with_no_training_video(store, tmp_path):
    rows = with_splits([Question(f"v{n}", LABEL_QUESTION, COLOURS[n % 3]) for n in range(12)], test=9, val=3)
    rows += [Question(f"gone{n}", LABEL_QUESTION, COLOURS[n % 3], split="train") for n in range(3)]
    run = train(store, rows, tmp_path, skip_missing=True, **ALIGNED)
    assert (evaluate(run, store).figure, ask(run, "v40", store=store).answer) == (1, "green")


@pytest.mark.parametrize("choices", [(), ("No", "Yes")])
def test_yes_and_no_go_by_how_well_the_question_fits(store, tmp_path, choices):
    """Training asks about no cat or dog."""
    task, names = "choice" if choices else "open", choices or ("no", "yes")
    rows = [
        Question(f"v{number}", f"A video of {colour}.", names[colour == COLOURS[number % 3]], choices, task)
        for number in range(12)
        for colour in (COLOURS[number % 3], COLOURS[(number + 1 + number % 2) % 3])
    ]
    run = train(store, with_splits(rows, test=1, val=6), tmp_path, **ALIGNED | {"epochs": 1})
    chances = [dict(ask(run, video, "A video of cat.", choices, store=store).top) for video in ("cat", "dog")]
    assert chances[0][names[1]] > chances[1][names[1]] + 0.1


@pytest.mark.parametrize("device", DEVICES)
def test_a_user_may_offer_answers_that_training_never_had(store, run, device):
    def answer(video, question, choices):
        return ask(run, video, question, choices, store=store, device=device)

    assert [answer(name, "What is it?", "dog|cat").answer for name in ("cat", "dog")] == ["cat", "dog"]
    assert answer("cat", "What is it?", "red|cat").answer == "cat"
    assert [answer(f"v{n}", "Which way does it go from here?", "cat|RIGHT|Left").answer for n in (0, 1)] == [
        "Left",
        "RIGHT",
    ]

    # Among known answers, offering only leaves the others out.
    free, offered = (dict(ask(run, "v1", "Where?", some, store=store, top=9, device=device).top) for some in ((), WAYS))
    assert offered == pytest.approx({way: free[way] / (free["left"] + free["right"]) for way in WAYS}, abs=1e-4)


def test_with_features_shuffled_it_only_guesses(store, run, tmp_path):
    shuffled = train(store, with_videos_shuffled(questions()), tmp_path, **ALIGNED)
    assert evaluate(shuffled, store).figure < 0.7 < evaluate(run, store).figure


@pytest.mark.parametrize("device", DEVICES)
def test_it_resumes_and_embeds_each_needed_text_once(store, tmp_path, embedded, device):
    rows = [*questions()[::2], Question("gone", "Who is unseen?", "red", split="train")]
    options = ALIGNED | {"skip_missing": True, "device": device, "epochs": 2}
    train(store, rows, tmp_path / "resumed", **options | {"epochs": 1})
    resumed = train(store, rows, tmp_path / "resumed", **options)
    assert_same_weights(resumed, train(store, rows, tmp_path / "unbroken", **options))
    evaluate(resumed, store)
    needed = {text for row in rows[:-1] for text in (row.question.lower(), f"a video of {row.answer}.")}
    assert sorted(embedded) == sorted(needed)


@pytest.mark.parametrize("spoiled", ["torch/hub", "torch/hub/framesift_text_vectors.sqlite"])
def test_a_cache_that_cannot_be_used_costs_only_time(store, run, tmp_path, embedded, caplog, spoiled):
    (tmp_path / spoiled).parent.mkdir(parents=True)
    (tmp_path / spoiled).write_text("something else" * 100)
    assert ask(run.folder.url, "v1", "What colour is it?", store=store).answer == "green"
    assert "Can't keep text vectors" in caplog.text
    assert embedded == ["what colour is it?"]  # the run has its answers' vectors


def test_a_run_pins_the_weights_and_does_not_copy_them(tmp_path):
    store = write_aligned_store(tmp_path)
    run = train(store, questions()[::9], tmp_path / "run", **ALIGNED | {"epochs": 1})
    theirs = safetensors.torch.load_file(tmp_path / "model/model.safetensors").values()
    assert not any(ours.equal(one) for ours in weights(run).values() for one in theirs)
    shutil.rmtree(tmp_path / "model")
    write_siglip(tmp_path / "model", seed=1)
    with pytest.raises(FramesiftError, match="checksum"):
        ask(run.folder.url, "v1", "A new question?", store=store)


def test_compare_predict_and_the_report(store, run, tmp_path):
    variants = {"aligned": ALIGNED | {"epochs": 1}, "blind": {"model": "blind"}}
    aligned, blind = compare(store, questions(), tmp_path / "runs", variants, seeds=1).variants
    assert aligned.figure.mean > blind.figure.mean
    assert predict(run, store, [Question("v2", "What colour is it?", "")])[0]["prediction"] == "blue"
    write_report(store, tmp_path / "page.html", run=run, videos=0)
    assert "likeness" in (tmp_path / "page.html").read_text()


def test_a_store_that_knows_no_text_is_refused(small_store, small_run, tmp_path):
    with pytest.raises(FramesiftError, match="--recipe siglip"):
        train(small_store, make_questions(), tmp_path / "run", model="aligned")
    assert not (tmp_path / "run").exists()
    with pytest.raises(UsageError, match="no --choices"):
        ask(small_run, "v1", "What is it?", "cat|dog", store=small_store)
