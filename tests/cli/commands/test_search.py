import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image

from framesift.models.recipes.resolver import resolve_recipe
from framesift.pipeline import sample_video, search
from framesift.pipeline.plan.settings import WorkerSettings
from framesift.pipeline.report.originals import Originals
from framesift.pipeline.worker.extractor import Extractor
from framesift.schemas import Record, open_store
from tests.hf_models import write_siglip
from tests.stores import TIMELINE, new_writer, random_streams, start_job, write_store
from tests.videos import footage, write_video

NAMES = ["a.mp4", "b $x^$ 猫.mp4", "c.mp4"]


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    """With `videos`, a tiny SigLIP as `model`, and a `store` of their features."""
    place = tmp_path_factory.mktemp("search")
    recipe = resolve_recipe("siglip", {"appearance": write_siglip(place / "model")})
    files = {name: write_video(place / "videos" / name, footage(seed)) for seed, name in enumerate(NAMES)}
    extracted(place / "store", recipe, files)
    return place


def extracted(store, recipe, files):
    """Without Beam, which takes longer to start than these tests take."""
    writer = new_writer(store, recipe)
    job, (task,) = start_job(writer, list(files))
    with Extractor(WorkerSettings(recipe, "cpu", "float32")) as extractor:
        videos = [Record(name, "pending", str(file), 0, "") for name, file in files.items()]
        writer.commit(job, task, [extractor.extract(video, video.source) for video in videos])
    writer.publish()
    return store


def test_texts_score_as_in_transformers(framesift, place):
    from transformers import AutoModel, AutoTokenizer

    texts, store = ["a red square", "the dog is moving left"], open_store(place / "store")
    tokens = AutoTokenizer.from_pretrained(place / "model")(texts, padding="max_length", max_length=16)
    with torch.no_grad():
        model = AutoModel.from_pretrained(place / "model", use_kernels=False)
        vectors = model.get_text_features(torch.tensor(tokens.input_ids)).pooler_output
    for vector, hits in zip(vectors, search(store, texts), strict=True):
        assert len(hits) == 3 and hits[0].score >= hits[1].score >= hits[2].score
        for hit in hits:
            samples = torch.nn.functional.normalize(torch.tensor(store[hit.id].appearance).float())
            assert hit.score == pytest.approx(torch.cosine_similarity(samples.mean(0), vector, 0).item(), abs=1e-4)
            assert hit.timestamp == store[hit.id].timestamp[(samples @ vector).argmax()]

    status, out, _ = framesift("search", place / "store", texts[1], "--top", 2, "--json")
    assert (status, json.loads(out)) == (0, [pytest.approx(vars(hit), abs=1e-5) for hit in hits[:2]])
    by_example = {hit.id: hit.score for hit in search(store, like="a")}
    both = {hit.id: hit.score for hit in search(store, texts[1], like="a")}
    assert both == pytest.approx({hit.id: (hit.score + by_example[hit.id]) / 2 for hit in hits}, abs=1e-5)
    assert search(store, []) == []


def test_a_file_finds_its_stored_twin_though_it_has_anothers_short_name(framesift, place, tmp_path):
    shutil.copy(place / "videos/c.mp4", tmp_path / "a")
    status, out, _ = framesift("search", place / "store", "--like", "a")
    assert status == 0 and out.splitlines()[1].split()[::2] == ["1.000", "c.mp4"]
    store = open_store(place / "store")
    assert search(store, like=store["c.mp4"]) == search(store, like="c.mp4")


def test_the_plot_shows_the_moments_and_copes_with_lost_videos(framesift, place, tmp_path):
    store, video = open_store(place / "store"), place / "videos/c.mp4"
    sampled = sample_video(video, store.recipe.sampler)
    assert np.array_equal(Originals(store).picture("c.mp4", sampled.frame_index[5]), sampled.pictures[5])
    shutil.copy(place / "videos" / NAMES[1], tmp_path)
    status, _, _ = framesift("search", place / "store", "--like", NAMES[1], "--plot", "hits.png", "--root", tmp_path)
    colourful = np.ptp(np.asarray(Image.open("hits.png").convert("RGB")), axis=2) > 20
    assert status == 0 and [third.mean() > 0.1 for third in np.array_split(colourful, 3, 1)] == [True, False, False]


def test_a_span_of_a_stored_timeline_is_found_in_another_without_torch(tmp_path):
    first, second, third = (random_streams(seed, samples=60) for seed in range(3))
    third["appearance"][40:42] = first["appearance"][25:27]
    write_store(tmp_path, {"first.mp4": first, "second.mp4": second, "third.mp4": third}, sampler=TIMELINE)
    arguments = ["search", str(tmp_path), "--like", "first#t=1,1.08", "--top", "2", "--json"]
    code = f"import sys; from framesift.cli.main import app; app({arguments}, standalone_mode=False)"
    out = subprocess.check_output([sys.executable, "-c", f"{code}; assert 'torch' not in sys.modules"])
    found = {hit["id"]: (hit["frame_index"], hit["score"]) for hit in json.loads(out)}
    assert found.keys() == {"first.mp4", "third.mp4"} and found["third.mp4"][0] in (40, 41)
    assert found["third.mp4"][1] == pytest.approx(1)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["a cat"], 1, "--recipe siglip"),
        ([], 2, "Give a text"),
        ([" "], 2, "Give a text"),
        (["--like", "v", "--top", "0"], 2, "--top"),
        (["--like", "v", "--plot", "hits.txt"], 2, ".png"),
        (["--like", "other.mp4"], 1, "no video 'other.mp4'"),
        (["--like", "v#t=5,6"], 1, "no sample"),
    ],
)
def test_mistakes_get_one_message(framesift, tmp_path, arguments, status, message):
    found = framesift("search", write_store(tmp_path / "store", {"v": random_streams(0)}), *arguments)
    assert found[:2] == (status, "") and message in found[2]


def test_duplicates_of_real_encodings(framesift, place, tmp_path):
    recipe, shots = open_store(place / "store").recipe, footage(0, 72)
    files = {
        "first.mp4": write_video(tmp_path / "first.mp4", shots[:24]),
        "first.avi": write_video(tmp_path / "first.avi", shots[:24], "mpeg4"),
        "later.mp4": write_video(tmp_path / "later.mp4", shots[48:]),
    }
    store = extracted(tmp_path / "store", resolve_recipe(recipe, {"grid": 2}), files)
    assert framesift("duplicates", store)[:2] == (0, "first.avi\n  first.mp4\n")
    assert json.loads(framesift("duplicates", store, "--json")[1]) == [["first.avi", "first.mp4"]]
    assert framesift("duplicates", store, place / "store")[0] == 1
