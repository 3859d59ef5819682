"""Motion: the 3D ResNeXt-101 (32×4d) of Hara et al. 2018, with the published checkpoint's names."""

from collections import OrderedDict

from torch import Tensor, nn

from framesift.models.backbones.spec import CLIP, Backbone, Checkpoint, per_channel, to_vector, without_weights

GROUPS = 32
STAGES = ((128, 3), (256, 4), (512, 23), (1024, 3))  # width, blocks
MEAN = (114.7748, 107.7354, 99.4750)  # the weights were trained on 0 to 255 less this, unscaled


class Block(nn.Module):
    def __init__(self, channels: int, width: int, stride: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv3d(channels, width, 1, bias=False)
        self.bn1 = nn.BatchNorm3d(width)
        self.conv2 = nn.Conv3d(width, width, 3, stride, padding=1, groups=GROUPS, bias=False)
        self.bn2 = nn.BatchNorm3d(width)
        self.conv3 = nn.Conv3d(width, 2 * width, 1, bias=False)
        self.bn3 = nn.BatchNorm3d(2 * width)
        self.relu = nn.ReLU(inplace=True)
        self.downsample: nn.Module = nn.Identity()
        if channels != 2 * width:
            projection = nn.Conv3d(channels, 2 * width, 1, stride, bias=False)
            self.downsample = nn.Sequential(projection, nn.BatchNorm3d(2 * width))

    def forward(self, x: Tensor) -> Tensor:
        y = self.relu(self.bn1(self.conv1(x)))
        y = self.relu(self.bn2(self.conv2(y)))
        return self.relu(self.bn3(self.conv3(y)) + self.downsample(x))


@without_weights
def build_body(stages: tuple[tuple[int, int], ...] = STAGES) -> nn.Module:
    layers: OrderedDict[str, nn.Module] = OrderedDict(
        conv1=nn.Conv3d(3, 64, 7, stride=(1, 2, 2), padding=3, bias=False),
        bn1=nn.BatchNorm3d(64),
        relu=nn.ReLU(inplace=True),
        maxpool=nn.MaxPool3d(3, stride=2, padding=1),
    )
    channels = 64
    for number, (width, blocks) in enumerate(stages, 1):
        first = Block(channels, width, stride=1 if number == 1 else 2)
        channels = 2 * width
        layers[f"layer{number}"] = nn.Sequential(first, *(Block(channels, width, 1) for _ in range(blocks - 1)))
    return nn.Sequential(layers)


def prepare(clips: Tensor) -> Tensor:
    return per_channel(clips, MEAN).transpose(1, 2)


KINETICS = Checkpoint(
    "https://github.com/yjh0410/PyTorch_YOWO/releases/download/yowo-weight/resnext-101-kinetics.pth",
    "f82e4e519723fc7b2ff3761ea35600bdaf796fb7a4e62ee4c5591da7ffe48326",
    "https://drive.google.com/file/d/1cULocPe5YvPGWU4tV5t6fC9rJdGLfkWe",
)
RESNEXT_101 = Backbone(prepare, build_body, to_vector, KINETICS, CLIP, 112, (2048,), is_resizable=True)
