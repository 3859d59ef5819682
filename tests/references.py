"""The recipes' features worked out the plain way, on torchvision's ResNet, for the tuned path to be held against."""

import av
import numpy as np
import torch
import torch.nn.functional as F
import torchvision
from PIL import Image
from torchvision.transforms.functional import normalize


def cosine(a, b):
    a, b = (np.asarray(values, np.float64).ravel() for values in (a, b))
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


def relative_error(values, reference):
    values, reference = np.asarray(values, np.float64), np.asarray(reference, np.float64)
    return np.linalg.norm(values - reference) / np.linalg.norm(reference)


def resnet_maps(name, state, pictures):
    """`pictures` is (count, 3, y, x), 0 to 255."""
    net = getattr(torchvision.models, name)().eval()
    assert net.load_state_dict(state, strict=False).unexpected_keys == []
    with torch.no_grad():
        pixels = normalize(torch.as_tensor(pictures).float() / 255, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
        return torch.nn.Sequential(*list(net.children())[:-2])(pixels)


def appearance(name, state, frames, grid=4):
    return F.adaptive_avg_pool2d(resnet_maps(name, state, frames), grid).permute(0, 2, 3, 1).numpy()


def quick_motion(name, state, clips):
    pictures = []
    for clip in np.asarray(clips, np.float64):
        grey = np.einsum("tcyx,c->tyx", clip, [0.299, 0.587, 0.114])
        for s in (0, 3, 6, 9):
            differences = [grey[s + 2] - grey[s], grey[s + 4] - grey[s + 2], grey[s + 6] - grey[s + 4]]
            pictures.append(np.clip(np.array(differences) * 2 + 128, 0, 255))
    return resnet_maps(name, state, np.array(pictures)).mean((2, 3)).view(len(clips), 4, -1).mean(1).numpy()


def resnext_motion(state, clips):
    """From the published layer list alone, with no module of ours."""

    def conv_bn(x, conv, bn, stride=1, groups=1):
        weight = state[f"{conv}.weight"]
        x = F.conv3d(x, weight, None, stride, weight.shape[-1] // 2, groups=groups)
        return F.batch_norm(x, *(state[f"{bn}.{part}"] for part in ("running_mean", "running_var", "weight", "bias")))

    x = torch.as_tensor(clips).float().transpose(1, 2) - torch.tensor([114.7748, 107.7354, 99.475]).view(3, 1, 1, 1)
    x = F.max_pool3d(conv_bn(x, "conv1", "bn1", (1, 2, 2)).relu(), 3, 2, 1)
    for layer, blocks in enumerate((3, 4, 23, 3), 1):
        for block in range(blocks):
            at, stride = f"layer{layer}.{block}", 2 if layer > 1 and block == 0 else 1
            y = conv_bn(x, f"{at}.conv1", f"{at}.bn1").relu()
            y = conv_bn(y, f"{at}.conv2", f"{at}.bn2", stride, groups=32).relu()
            shortcut = conv_bn(x, f"{at}.downsample.0", f"{at}.downsample.1", stride) if block == 0 else x
            x = (conv_bn(y, f"{at}.conv3", f"{at}.bn3") + shortcut).relu()
    return x.mean((2, 3, 4)).numpy()


def pillow_pixels(path, points, offsets, size):
    """(sample, frame, 3, y, x), by decoding everything and resizing with Pillow."""
    exact = av.video.reformatter.Interpolation
    exact = exact.BILINEAR | exact.FULL_CHR_H_INT | exact.ACCURATE_RND
    with av.open(path) as container:
        video = [frame.to_image(interpolation=exact) for frame in container.decode(video=0)]
    numbers = np.clip(np.add.outer(points, offsets), 0, len(video) - 1)
    resized = [[np.array(video[n].resize((size, size), Image.BILINEAR)) for n in row] for row in numbers]
    return np.array(resized).transpose(0, 1, 4, 2, 3)
