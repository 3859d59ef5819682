"""Appearance: VGG16's fc7, after its ReLU."""

from collections import OrderedDict

from torch import nn

from framesift.models.backbones.spec import Backbone, Checkpoint, imagenet_picture, to_vector, without_weights


@without_weights
def build_body() -> nn.Module:
    import timm

    vgg = timm.create_model("vgg16.tv_in1k", num_classes=0)
    # timm holds fc6 and fc7 as convolutions. Without its own forward's size checks, they can be fused too.
    head = OrderedDict(
        fc1=vgg.pre_logits.fc1, act1=nn.ReLU(inplace=True), fc2=vgg.pre_logits.fc2, act2=nn.ReLU(inplace=True)
    )
    return nn.Sequential(OrderedDict(features=vgg.features, pre_logits=nn.Sequential(head)))


IMAGENET = Checkpoint("hf://timm/vgg16.tv_in1k", "57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8")
VGG16 = Backbone(imagenet_picture, build_body, to_vector, IMAGENET, (0,), 224, (4096,))
