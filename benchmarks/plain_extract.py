"""The baseline: features as a capable PyTorch user scripts them. It takes `framesift extract`'s recipe flags.

    python -m benchmarks.plain_extract VIDEOS OUT                                    # the plain loop
    python -m benchmarks.plain_extract VIDEOS OUT --workers 16 --batch 4 --autocast  # the loader script

The last line is videos a second, not counting start-up.
"""

import argparse
import time
from pathlib import Path

import av
import numpy as np
import torch
from torchvision.transforms.v2.functional import resize

from framesift.models.backbones.weights import load_body
from framesift.models.recipes.resolver import resolve_recipe
from framesift.models.runtime.fidelity import features
from framesift.models.runtime.rewrites import channels_last
from framesift.pipeline.decoding.events import event_differences
from framesift.pipeline.decoding.pictures import LUMA_ROWS
from framesift.pipeline.decoding.samplers import frames_around, sample_points


class Clips(torch.utils.data.Dataset):
    def __init__(self, paths, recipe):
        self.paths, self.recipe = paths, recipe

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, number):
        with av.open(self.paths[number]) as container:
            video = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
        changes = np.zeros(len(video) - 1)
        if self.recipe.sampler.kind == "events":  # on as many rows as ours, with green for luma
            changes[:] = event_differences(
                np.stack([frame[:: max(len(frame) // LUMA_ROWS, 1), :, 1] for frame in video])
            )
        if self.recipe.sampler.kind == "saliency":
            changes[:] = [np.abs(video[j + 1].astype(np.int16) - video[j]).mean() for j in range(len(changes))]
        points = sample_points(changes, self.recipe.sampler)

        def take(stream):
            clips = (np.stack([video[n] for n in clip]) for clip in frames_around(points, stream.offsets, len(video)))
            return torch.stack([resize(torch.from_numpy(c).permute(0, 3, 1, 2), [stream.size] * 2) for c in clips])

        return number, {name: take(stream) for name, stream in self.recipe.streams.items()}


def plain_body(name, stream, device):
    """As in a script that keeps the decoder's interleaved RGB, which is the faster layout."""
    body = load_body(name, stream).to(device)
    body.register_forward_pre_hook(lambda body, inputs: channels_last(*inputs))
    return body


@torch.inference_mode()
def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("videos", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--autocast", action="store_true")
    for flag in ("recipe", "appearance", "motion", "appearance-weights", "motion-weights"):
        parser.add_argument(f"--{flag}")
    changes = vars(parser.parse_args())
    videos, out, workers, batch, autocast = map(changes.pop, ("videos", "out", "workers", "batch", "autocast"))
    recipe = resolve_recipe(changes.pop("recipe"), changes)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    bodies = {name: plain_body(name, stream, device) for name, stream in recipe.streams.items()}
    dataset = Clips(sorted(videos.iterdir()), recipe)
    loader = torch.utils.data.DataLoader(dataset, batch, num_workers=workers, pin_memory=device == "cuda")
    out.mkdir(parents=True, exist_ok=True)

    start = time.perf_counter()
    for numbers, pixels in loader:
        results = {}
        for name, stream in recipe.streams.items():
            with torch.autocast(device, enabled=autocast):
                values = features(stream, bodies[name], pixels[name].to(device).flatten(0, 1))
            results[name] = values.cpu().unflatten(0, (len(numbers), -1)).numpy()
        for row, number in enumerate(numbers.tolist()):
            np.savez(out / str(number), **{name: values[row] for name, values in results.items()})
    print(len(dataset) / (time.perf_counter() - start))


if __name__ == "__main__":
    main()
