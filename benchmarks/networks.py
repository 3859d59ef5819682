"""Times the paper's two networks alone, tuned against batched float32: python -m benchmarks.networks [DEVICE]."""

import sys
import time
from functools import partial

import numpy as np
import torch

from benchmarks.harness import hardware, print_table
from framesift.models.devices import resolve_devices
from framesift.models.features.network import fastest_precision, features, tuned_network
from framesift.models.features.recipes import resolve_recipe
from framesift.models.features.weights import load_body


def milliseconds_a_video(call, samples, device):
    times = []
    for _ in range(12 if device.type == "cuda" else 3):
        start = time.perf_counter()
        call()
        if device.type == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return float(np.median(times[1:])) * 1000 * 8 / samples


@torch.inference_mode()
def main():
    device = resolve_devices(*sys.argv[1:])[0]
    torch.set_num_threads(1)
    rows = []
    recipe = resolve_recipe("mstr", {"appearance_weights": "random", "motion_weights": "random"})
    for name, stream in recipe.streams.items():
        body, count = load_body(name, stream), 128 if device.type == "cuda" else 8
        pixels = np.random.default_rng(0).integers(
            0, 256, (count, len(stream.offsets), 3, stream.size, stream.size), "u1"
        )
        tuned = tuned_network(stream, body, device, fastest_precision(device))
        # On a GPU both sides have their pixels there already.
        call = tuned.launch if device.type == "cuda" else partial(tuned, list(pixels[: tuned.batch]))
        ours = milliseconds_a_video(call, tuned.batch, device)
        plain = partial(features, stream, body.to(device), torch.from_numpy(pixels).to(device))
        rows.append((stream.network, milliseconds_a_video(plain, count, device), ours))
    rows.append(("both", sum(row[1] for row in rows), sum(row[2] for row in rows)))
    print(f"Milliseconds a video, one thread, on {hardware()}")
    print_table(["", "batched float32", tuned.precision + ", tuned", "×"], [(*row, row[1] / row[2]) for row in rows])


if __name__ == "__main__":
    main()
