import apache_beam as beam
import numpy as np
import pytest
from apache_beam.testing.util import assert_that, equal_to

from framesift.pipeline import ExtractFeatures, ExtractToStore, extract
from framesift.pipeline.beam.options import split_beam_arguments
from framesift.pipeline.beam.runners import choose_runner
from framesift.schemas import FramesiftError, UsageError, open_store
from framesift.schemas.io.folder import Folder
from tests.archives import files_in, write_archive, write_frames
from tests.pipeline.conftest import assert_same
from tests.videos import footage


def test_a_store_from_a_users_own_pipeline(videos, expected, tiny, tmp_path):
    (videos / "bad.mp4").touch()
    with beam.Pipeline("FnApiRunner") as pipeline:
        records = pipeline | beam.Create(list(videos.iterdir())) | ExtractToStore(tmp_path / "store", recipe=tiny)
        statuses = records | beam.Map(lambda record: (record.id, record.status))
        assert_that(statuses, equal_to([("bad.mp4", "rejected"), *((name, "stored") for name in expected)]))
    counters = {counter.key.metric.name: counter.result for counter in pipeline.result.metrics().query()["counters"]}
    assert (counters["videos_stored"], counters["videos_rejected"]) == (5, 1)
    assert counters["decoding_ms"] > 0 and counters["networks_ms"] > 0 and counters["writing_ms"] > 0
    assert_same(tmp_path / "store", expected)
    assert open_store(tmp_path / "store").index.is_published
    with beam.Pipeline("FnApiRunner") as pipeline:
        assert_that(pipeline | beam.Create([videos]) | ExtractToStore(tmp_path / "store"), equal_to([]))


def test_features_in_a_users_own_pipeline(videos, expected, tiny):
    (videos / "bad.mp4").touch()
    member = write_archive(videos.parent / "shard.tar", files_in(videos)) / "v00.mp4"
    paths = [
        member,
        write_frames(videos.parent / "cat", footage(0, 3)),
        *sorted(videos.iterdir())[2:],
        videos / "bad.mp4",
    ]

    def summary(video):
        return video.id.rpartition("/")[2], float(video.motion.sum(dtype=np.float64))

    with beam.Pipeline("FnApiRunner") as pipeline:
        results = pipeline | beam.Create(paths) | ExtractFeatures(tiny, frame_folders=0.5)
        frames = results.features | beam.Filter(lambda video: video.id.endswith("/cat"))
        assert_that(frames | beam.Map(lambda video: video.timestamp[-1] in (2, 4)), equal_to([True]), label="cat")
        files = results.features | beam.Filter(lambda video: video.id.endswith(".mp4"))
        assert_that(files | beam.Map(summary), equal_to(list(map(summary, expected.values()))))
        assert_that(results.rejected | beam.Map(lambda r: r.reason[:17]), equal_to(["the file is empty"]), label="bad")


def test_repeated_bundles_commit_once(videos, expected, tiny, tmp_path):
    extract(videos, tmp_path / "store", recipe=tiny, shard_size=2, beam_args=["--direct_runner_bundle_repeat", "2"])
    assert_same(tmp_path / "store", expected)
    assert len(list((tmp_path / "store/claims").iterdir())) == 3


def test_a_failure_on_one_of_beams_threads_gets_one_message(videos, tiny, tmp_path):
    def block_the_store(progress):
        (tmp_path / "store/motion/c").touch()

    options = {"recipe": tiny, "appearance": "none", "beam_args": ["--direct_running_mode=multi_threading"]}
    with pytest.raises(FramesiftError, match="The job failed: .*Not a directory.*\nRun the same command again"):
        extract(videos / "v00.mp4", tmp_path / "store", on_progress=block_the_store, **options)


def test_beam_options_come_in_either_form_among_the_paths():
    words = ["a", "--job_name", "a", "--streaming", "b", "--direct_num_workers=2", "store"]
    options, paths = split_beam_arguments(words)
    assert (options, paths) == (["--job_name", "a", "--streaming", "--direct_num_workers=2"], ["a", "b", "store"])


@pytest.mark.parametrize(
    ("words", "message"),
    [(["--runer=x"], "Did you mean --runner"), (["--num_workers=few"], "invalid int"), (["--runner=Spork"], "Spork")],
)
def test_a_mistyped_option_is_an_error(words, message):
    with pytest.raises(UsageError, match=message):
        extract("videos", "store", beam_args=words)


def test_the_direct_runner_downloads_nothing():
    assert (
        choose_runner(["--runner=DirectRunner"], None, Folder("store"))
        .options.get_all_options()["runner"]
        .endswith("FnApiRunner")
    )
