"""The baseline: the paper's features as a capable PyTorch user scripts them, with seeded weights.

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
import torch.nn.functional as F
from torchvision.transforms.v2.functional import normalize, resize

from framesift.models.features.recipes import resolve_recipe
from framesift.models.features.weights import load_body
from framesift.pipeline.sampling import frames_around, sample_points

RECIPE = resolve_recipe("mstr", {"appearance_weights": "random", "motion_weights": "random"})


class Clips(torch.utils.data.Dataset):
    def __init__(self, paths):
        self.paths = paths

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, number):
        with av.open(self.paths[number]) as container:
            video = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
        changes = [np.abs(video[j + 1].astype(np.int16) - video[j]).mean() for j in range(len(video) - 1)]
        points = sample_points(np.array(changes), RECIPE.sampler)

        def take(numbers, side):
            return resize(torch.from_numpy(np.stack([video[n] for n in numbers])).permute(0, 3, 1, 2), [side, side])

        clips = [take(clip, 112) for clip in frames_around(points, tuple(range(-8, 8)), len(video))]
        return number, take(points, 224), torch.stack(clips).transpose(1, 2)


@torch.inference_mode()
def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("videos", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--autocast", action="store_true")
    options = parser.parse_args()
    has_gpu = torch.cuda.is_available()
    device = "cuda" if has_gpu else "cpu"
    resnet, resnext = (load_body(name, stream).to(device) for name, stream in RECIPE.streams.items())
    mean = torch.tensor([114.7748, 107.7354, 99.475], device=device).view(3, 1, 1, 1)
    dataset = Clips(sorted(options.videos.iterdir()))
    loader = torch.utils.data.DataLoader(dataset, options.batch, num_workers=options.workers, pin_memory=has_gpu)
    options.out.mkdir(parents=True, exist_ok=True)

    start = time.perf_counter()
    for numbers, frames, clips in loader:
        frames, clips = (pixels.to(device).flatten(0, 1).float() for pixels in (frames, clips))
        with torch.autocast(device, enabled=options.autocast):
            maps = resnet(normalize(frames / 255, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))
            streams = F.adaptive_avg_pool2d(maps, 4), resnext(clips - mean).float().mean((2, 3, 4))
        appearance, motion = (values.float().cpu().unflatten(0, (len(numbers), -1)).numpy() for values in streams)
        for row, number in enumerate(numbers.tolist()):
            np.savez(options.out / str(number), appearance=appearance[row], motion=motion[row])
    print(len(dataset) / (time.perf_counter() - start))


if __name__ == "__main__":
    main()
