import pytest
import torch
from msgspec.structs import replace

from framesift.models import compare, evaluate, train
from framesift.models.qa import settings
from framesift.models.qa.nets.blind import Blind
from framesift.pipeline import ask, write_report
from framesift.pipeline.report.caveats import caveats
from framesift.schemas import FramesiftError, Store
from framesift.schemas.questions import Question
from tests.models.qa.made_up import DEVICES, SMALL, assert_same_weights, make_questions, make_store

BLIND = {"model": "blind", "batch_size": 16}


def telling(task="open", videos=range(40)):
    """Only the order of the words gives the answer, so the guess by question word fails, and so does a bag of words."""
    answers = ("1", "5") if task == "count" else ("dog", "cat")
    choices = answers if task == "choice" else ()
    return [
        Question(f"v{number}", text, answer, choices, task)
        for number in videos
        for text, answer in zip(("Who is it if dog bites cat?", "Who is it if cat bites dog?"), answers, strict=True)
    ]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("task", "perfect"), [("open", 1), ("choice", 1), ("count", 0)])
def test_it_learns_word_order_and_reads_no_features(small_store, tmp_path, monkeypatch, task, perfect, device):
    monkeypatch.delattr(Store, "read")
    run = train(small_store, telling(task) * 3, tmp_path, device=device, **BLIND)
    report = evaluate(run, small_store, device=device)
    assert (report.figure, report.prior, report.prior_kind) == (perfect, perfect, "blind")
    assert ask(run, "no such file.mp4", "Who is it if cat bites dog?", telling(task)[0].choices).answer in ("cat", "5")


def test_it_resumes_and_has_a_report(small_store, tmp_path):
    train(small_store, telling(), tmp_path / "resumed", epochs=1, **BLIND)
    resumed = train(small_store, telling(), tmp_path / "resumed", epochs=3)
    assert_same_weights(resumed, train(small_store, telling(), tmp_path / "unbroken", epochs=3, **BLIND))
    write_report(small_store, tmp_path / "page.html", run=resumed, videos=0)
    assert "95% range" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize("device", DEVICES)
def test_the_prior_is_the_blind_run_and_validation_chooses_it(small_store, tmp_path, device):
    rows = telling() * 8
    run = train(small_store, rows, tmp_path / "mstr", epochs=1, device=device, **SMALL | {"batch_size": 256})
    blind = train(small_store, rows, tmp_path / "blind", model="blind", device=device)
    saved = torch.load(tmp_path / "mstr/prior.pt")["model"]
    torch.testing.assert_close(saved, torch.load(tmp_path / "blind/best.pt")["model"], rtol=0, atol=0)
    assert evaluate(run, small_store).prior == evaluate(blind, small_store).figure == 1

    # On these test rows the guess would score a half.
    contrary = [replace(q, answer="dog" if q.answer == "cat" else "cat") for q in telling()]
    report = evaluate(run, small_store, contrary)
    assert (report.prior, report.prior_kind) == (0, "blind")

    (tmp_path / "mstr/prior.pt").unlink()
    report = evaluate(tmp_path / "mstr", small_store)
    assert (report.prior, report.prior_kind, "no blind model" in caveats(report)[0]) == (0.5, "guess", True)
    assert evaluate(train(small_store, rows, tmp_path / "mstr", device=device), small_store).prior == 1


def test_a_blind_model_that_is_no_better_leaves_the_guess(small_store, tmp_path):
    rows = [replace(q, answer="red") for q in make_questions()]
    assert evaluate(train(small_store, rows, tmp_path, epochs=1, **SMALL), small_store).prior_kind == "guess"


def test_a_false_start_leaves_no_prior_for_other_questions(small_store, tmp_path):
    train(small_store, make_questions(), tmp_path, epochs=1, **SMALL)
    for name in ("best.pt", "last.pt", "history.csv"):
        (tmp_path / name).unlink()
    assert evaluate(train(small_store, telling(), tmp_path, epochs=1, **SMALL), small_store).questions == 8


@pytest.fixture
def mostly_gone():
    """The stored training videos teach nothing about the held-out questions."""
    rows = [Question("v0", "What else?", "nothing", split="train"), *telling(videos=range(40, 140))]
    return rows + [replace(q, split=split) for n, split in ((1, "val"), (2, "test")) for q in telling(videos=[n])]


def test_questions_whose_video_is_gone_still_teach(small_store, mostly_gone, tmp_path):
    run = train(small_store, mostly_gone, tmp_path / "run", skip_missing=True, **BLIND)
    assert run.manifest.counts == {"train": 1, "val": 2, "test": 2, "skipped": 0, "text_only": 200}
    assert evaluate(run, small_store).figure == 1
    with pytest.raises(FramesiftError, match="other questions"):
        train(small_store, mostly_gone[:1] + mostly_gone[3:], tmp_path / "run", skip_missing=True)

    # When such videos turn up, their questions are no test.
    grown = make_store(tmp_path / "grown", videos=45)
    assert evaluate(run, grown, mostly_gone, skip_missing=True).questions == 2
    assert evaluate(run, grown, [replace(q, split="test") for q in telling(videos=[41])]).on_training_videos == 2

    variants = {"blind": {"model": "blind"}, "mstr": SMALL | {"epochs": 1}}
    both = compare(small_store, mostly_gone, tmp_path / "both", variants, seeds=1, skip_missing=True, batch_size=16)
    assert [row.figure.mean for row in both.variants] == [1, 0]
    assert (both.prior, both.prior_kind, both.skipped) == (1, "blind", 200)


def test_it_needs_no_training_video_at_all(small_store, mostly_gone, tmp_path):
    with pytest.raises(FramesiftError, match="No training question is about a video"):
        train(small_store, mostly_gone[1:], tmp_path, skip_missing=True, **SMALL)
    assert evaluate(train(small_store, mostly_gone[1:], tmp_path, skip_missing=True, **BLIND), small_store).figure == 1


def test_held_out_questions_never_teach(small_store, mostly_gone, tmp_path):
    leaks = [
        Question("gone", "Secret?", "a", split="test"),
        Question("gone", "Secret?", "b"),
        Question("gone#t=1,2", "Secret?", "c"),
        Question("v2#t=1,2", "Secret?", "d", split="train"),
        Question("sibling", "Secret?", "e", group="twins"),
        Question("v3", "Who?", "dog", split="val", group="twins"),
    ]
    run = train(small_store, mostly_gone + leaks, tmp_path, skip_missing=True, epochs=1, **BLIND)
    assert ("secret" in run.manifest.words, run.manifest.counts["skipped"]) == (False, 5)


class HalfBlind(Blind):
    batches = []  # noqa: RUF012

    def __init__(self, problem, options, embedding):
        super().__init__(problem, options, embedding)
        self.streams = ["motion"]

    def forward(self, batch):
        self.batches.append((batch.has_video, batch.for_each_question(batch.features["motion"]).flatten(1).any(1)))
        return super().forward(batch)


@pytest.mark.parametrize("place", ["memory", "stream"])
def test_a_model_with_streams_gets_zeros_where_the_video_is_gone(small_store, tmp_path, monkeypatch, place):
    monkeypatch.setitem(settings.MODELS, "half", f"{__name__}:HalfBlind")
    monkeypatch.setattr(HalfBlind, "batches", [])
    options = {"skip_missing": True, "epochs": 1, "features": place, "batch_size": 16, "device": "cpu"}
    train(small_store, telling(videos=range(60)), tmp_path, model="half", **options)
    has_video, has_features = map(torch.cat, zip(*HalfBlind.batches, strict=True))
    assert torch.equal(has_video, has_features) and (~has_video).sum() == 40
