from collections import Counter

import pytest
import torch
from hypothesis import given, strategies as st

from framesift.models.recipes.resolver import resolve_recipe
from framesift.pipeline.beam.cluster.machines import Machine, divide, this_machine
from framesift.pipeline.plan.settings import WorkerSettings
from framesift.pipeline.worker.extractor import Extractor
from framesift.pipeline.worker.share import Share

GB = 10**9


def machine(threads=16, first_core=0, cores=16, host="a", gpus=""):
    return Machine(host, frozenset(range(first_core, first_core + cores)), cores, threads, threads * GB, tuple(gpus))


@pytest.mark.parametrize(
    ("machines", "cores"),
    [
        ([machine()], [16]),
        ([machine()] * 4, [4] * 4),  # each started with the default
        ([machine(4)] * 4, [4] * 4),  # --nworkers 4
        ([machine(1)] * 2, [1, 1]),
        ([machine(), machine(host="b")], [16, 16]),
        ([machine(8, 0, 8), machine(8, 8, 8)], [8, 8]),  # two Slurm jobs on one node
    ],
)
def test_cores_and_memory_are_divided_only_among_those_that_have_the_same(machines, cores):
    shares = divide({f"w{number}": one for number, one in enumerate(machines)}, {})
    assert [(share.cores, share.memory) for share in shares.values()] == [(count, count * GB) for count in cores]


@given(st.integers(1, 12), st.integers(1, 8))
def test_gpus_are_all_used_and_shared_only_when_there_are_too_few(workers, gpus):
    names = "ABCDEFGH"[:gpus]
    machines = {f"w{n}": machine(gpus=names[n % gpus :] + names[: n % gpus]) for n in range(workers)}
    shares = divide(machines, {})
    users = Counter(gpu for share in shares.values() for gpu in share.gpus)
    assert users.keys() == set(names) and all(share.gpus for share in shares.values())
    assert max(users.values()) == -(-workers // gpus)


def test_a_worker_that_replaces_another_gets_its_gpu():
    machines = {name: machine(gpus="ABC") for name in ("w1", "w2", "w3")}
    before = divide(machines, {})
    machines["w0"] = machines.pop("w2")
    assert divide(machines, before) == {"w1": before["w1"], "w3": before["w3"], "w0": before["w2"]}


def test_an_extractor_keeps_to_its_share(tiny):
    settings = WorkerSettings(resolve_recipe(tiny, {}), "cpu")
    for share, decoders in ((Share(5, 100 * GB), 5), (Share(5, GB), 1)):
        with Extractor(settings, share=share) as extractor:
            assert len(extractor.decoders.decoders) == len(extractor.inference.lanes) == decoders


@pytest.mark.cuda
def test_a_worker_takes_only_its_own_gpu(tiny):
    own = this_machine("auto", 1, None)
    assert own.precision == "float16" and len(set(own.gpus)) == torch.cuda.device_count()
    with Extractor(WorkerSettings(resolve_recipe(tiny, {})), share=Share(1, 8 * GB, own.gpus[-1:])) as extractor:
        assert extractor.inference.devices == [torch.device("cuda", len(own.gpus) - 1)]
