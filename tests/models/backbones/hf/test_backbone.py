"""Each family, from a video file to stored features, against transformers' own processor and model."""

import av
import numpy as np
import pytest
import torch
import torch.nn.functional as F

from framesift.models.backbones.hf import backbone as hf
from framesift.models.backbones.hf.families import FAMILIES
from framesift.models.backbones.weights import load_body
from framesift.models.recipes.resolver import resolve_recipe
from framesift.models.runtime.fidelity import features, plain_features, probes
from framesift.models.runtime.tuning import tuned_network
from framesift.models.text_tower import TextTower
from framesift.pipeline import extract
from framesift.pipeline.worker.extractor import extract_video
from framesift.schemas import FramesiftError, open_store
from tests.hardware import Graph
from tests.hf_models import LAYERS, PICTURES, seeded, write_siglip, write_tokenizer
from tests.references import cosine, relative_error
from tests.videos import footage, write_video

tf = pytest.importorskip("transformers")

SQUARE, CROP = {"size": {"height": 32, "width": 32}}, {"crop_size": {"height": 32, "width": 32}}
SHORT, WIDER = {"size": {"shortest_edge": 32}} | CROP, {"size": {"shortest_edge": 40}} | CROP
VIT, CLIP = LAYERS | PICTURES, LAYERS | PICTURES | {"num_frames": 4}
TEXT = LAYERS | {"vocab_size": 40, "max_position_embeddings": 12, "pad_token_id": 0, "eos_token_id": 1}
STAGES = {"hidden_sizes": [8, 24], "depths": [1, 1], "num_stages": 2}
MIT = {"mit_hidden_size": 32, "mit_intermediate_size": 16, "mit_num_attention_heads": 2}
# The class that is saved, often with a head, its settings, and its processor with that one's.
TINY = {
    "siglip": ("SiglipModel", {"vision_config": VIT, "text_config": TEXT}, "Siglip", SQUARE),
    "clip": ("CLIPModel", {"vision_config": VIT, "text_config": TEXT, "projection_dim": 24}, "CLIP", SHORT),
    "xclip": (
        "XCLIPModel",
        {"vision_config": CLIP | MIT, "text_config": TEXT, "projection_dim": 32},
        "VideoMAE",
        SHORT,
    ),
    "dinov2": ("Dinov2Model", VIT | {"image_size": 64}, "Bit", WIDER),
    "dinov2_with_registers": ("Dinov2WithRegistersModel", VIT | {"num_register_tokens": 4}, "Bit", WIDER),
    "dinov3_vit": ("DINOv3ViTModel", VIT | {"num_register_tokens": 4}, "DINOv3ViT", SQUARE),
    "vit": ("ViTForImageClassification", VIT | {"hidden_act": "relu"}, "ViT", SQUARE),
    "deit": ("DeiTForImageClassification", VIT, "DeiT", {"size": {"height": 40, "width": 40}} | CROP),
    "swin": (
        "SwinForImageClassification",
        {"image_size": 32, "embed_dim": 8, "depths": [2, 2], "num_heads": [2, 2], "window_size": 4},
        "ViT",
        SQUARE,
    ),
    "convnext": ("ConvNextForImageClassification", STAGES, "ConvNext", {"size": {"shortest_edge": 32}}),
    "convnextv2": ("ConvNextV2ForImageClassification", STAGES, "ConvNext", {"size": {"shortest_edge": 32}}),
    "resnet": ("ResNetForImageClassification", STAGES, "ConvNext", {"size": {"shortest_edge": 32}}),
    "videomae": ("VideoMAEForVideoClassification", CLIP, "VideoMAE", SHORT),
    "vivit": (
        "VivitForVideoClassification",
        LAYERS | {"image_size": 32, "num_frames": 4, "tubelet_size": [2, 8, 8]},
        "Vivit",
        WIDER,
    ),
    "timesformer": ("TimesformerForVideoClassification", CLIP, "VideoMAE", SHORT),
}


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("video") / "a.mp4", footage(3, 40, 160, 120))


def write_model(kind, folder):
    name, settings, processor, processing = TINY[kind]
    model = seeded(getattr(tf, name), tf.CONFIG_MAPPING[kind](**settings))
    processor = getattr(tf, f"{processor}ImageProcessor")(**processing)
    model.save_pretrained(folder), processor.save_pretrained(folder)
    return model, processor


def one_sample(network, **changes):
    return resolve_recipe("siglip", {"appearance": network, "samples": 1} | changes)


def processed(processor, video, stream):
    """The middle of the video, as the model's own processor prepares it."""
    with av.open(video) as file:
        frames = [frame.to_image() for frame in file.decode(video=0)]
    count, length = len(stream.offsets), len(frames)
    places = (np.arange(count) + 0.5) * length / count if stream.spread else length // 2 + np.array(stream.offsets)
    return processor(
        [frames[place] for place in places.astype(int).clip(0, length - 1)], return_tensors="pt"
    ).pixel_values


def embedding_and_map(kind, model, pixels):
    """As each model's documentation has them. The map is (channel, y, x), averaged over time."""
    if kind in ("siglip", "clip", "xclip"):
        output = model.get_video_features(pixels) if kind == "xclip" else model.get_image_features(pixels)
        return output.pooler_output[0], as_map(output.last_hidden_state[:, 0 if kind == "siglip" else 1 :])
    output = (model if kind == "dinov3_vit" else model.base_model)(pixels)
    states = output.last_hidden_state[0]
    if states.ndim == 3:
        return output.pooler_output.flatten(), states
    if kind == "videomae":
        return states.mean(0), as_map(states.view(2, 16, -1))
    if kind == "swin":
        return output.pooler_output[0], as_map(states[None])
    patches = states[{"deit": 2, "dinov2_with_registers": 5, "dinov3_vit": 5}.get(kind, 1) :]
    by_frame = patches.view(16, 4, -1).transpose(0, 1) if kind == "timesformer" else patches.view(-1, 16, 32)
    return states[0], as_map(by_frame)


def as_map(patches_by_frame):
    return patches_by_frame.mean(0).T.unflatten(1, (4, 4))


@pytest.mark.parametrize("kind", FAMILIES)
def test_each_family_gives_what_transformers_gives(kind, video, tmp_path, caplog):
    model, processor = write_model(kind, tmp_path)
    recipe, with_grid = one_sample(f"hf:{tmp_path}"), one_sample(f"hf:{tmp_path}", grid=2)
    embedding, cells = embedding_and_map(kind, model, processed(processor, video, recipe.streams["appearance"]))
    for each, expected in ((recipe, embedding), (with_grid, F.adaptive_avg_pool2d(cells, 2).permute(1, 2, 0))):
        stored = extract_video(video, each, "cpu").appearance
        assert stored.shape == each.shape_of("appearance") == (1, *expected.shape)
        assert relative_error(stored[0], expected) < 0.01
    assert not [record.message for record in caplog.records if record.name == "framesift"]


@pytest.mark.parametrize("kind", FAMILIES)
def test_each_family_can_be_recorded_as_a_graph(kind, tmp_path):
    write_model(kind, tmp_path)
    stream = one_sample(f"hf:{tmp_path}", appearance_weights="random").streams["appearance"]
    body, pixels = load_body("appearance", stream).to("meta"), torch.from_numpy(probes(stream)).to("meta")
    with Graph(None) as graph:  # meta stands for the GPU
        features(stream, body, pixels)
    inputs = [value for _, arguments, _, _ in graph.steps for value in arguments if isinstance(value, torch.Tensor)]
    assert all(value.is_meta or value.ndim == 0 for value in inputs)


@pytest.mark.cuda
@pytest.mark.parametrize("kind", [*FAMILIES, None])
def test_each_family_runs_rounded_in_a_cuda_graph(kind, tmp_path):
    if kind:
        write_model(kind, tmp_path)
    recipe = one_sample(f"hf:{tmp_path}") if kind else one_sample(hf.SIGLIP, appearance_weights="random")
    stream = recipe.streams["appearance"]
    body, samples = load_body("appearance", stream), probes(stream)
    network = tuned_network(stream, body, torch.device("cuda", 0), "float16")
    assert (network.precision, network.graph is not None) == ("float16", True)
    assert cosine(network(list(samples[::-1])), plain_features(stream, body, samples[::-1].copy())) > 0.999


@pytest.mark.parametrize("kind", ["clip", "xclip"])
def test_the_text_side_of_the_clips(kind, tmp_path):
    model, _ = write_model(kind, tmp_path)
    write_tokenizer(tmp_path)
    tokens = tf.AutoTokenizer.from_pretrained(tmp_path)(["a cat", "what is red"], padding=True, return_tensors="pt")
    expected = F.normalize(model.get_text_features(tokens.input_ids, tokens.attention_mask).pooler_output)
    assert relative_error(TextTower(one_sample(f"hf:{tmp_path}")).embed(["a cat", "what is red"]), expected) < 1e-5


def test_without_the_crop_the_whole_frame_is_seen(video, tmp_path):
    model, processor = write_model("dinov2", tmp_path)
    recipe = one_sample(f"hf:{tmp_path}", crop="none")
    whole = type(processor)(do_center_crop=False, **SQUARE)
    expected = model(processed(whole, video, recipe.streams["appearance"])).pooler_output
    assert relative_error(extract_video(video, recipe, "cpu").appearance, expected) < 0.01
    assert resolve_recipe(None, {}, recipe) == recipe
    assert resolve_recipe(None, {"crop": "center"}, recipe) == one_sample(f"hf:{tmp_path}")


def test_a_store_is_made_and_grows_with_only_the_vision_side(video, tmp_path):
    network = write_siglip(tmp_path / "model")
    extract(video, tmp_path / "store", recipe="siglip", appearance=network)
    extract(write_video(tmp_path / "b.mp4", footage(4)), tmp_path / "store")
    store = open_store(tmp_path / "store")
    assert (len(store), store["b"].appearance.shape, list(store.recipe.streams)) == (2, (8, 32), ["appearance"])
    assert not [key for key in load_body("", store.recipe.streams["appearance"]).state_dict() if "text" in key]


@pytest.mark.parametrize(
    "name", [hf.SIGLIP, "hf:facebook/dinov2-small", "hf:microsoft/xclip-base-patch32"], ids=lambda name: name[3:]
)
def test_real_weights_on_real_frames(name, real_data):
    video = min((real_data / "videos/msvd").glob("*.avi"), key=lambda path: path.stat().st_size)
    try:
        recipe = one_sample(name)
        stream = recipe.streams["appearance"]
        load_body("appearance", stream)
    except FramesiftError as error:
        pytest.skip(str(error)) if "Can't download" in str(error) else pytest.fail(str(error))
    repository, _, commit = stream.weights.removeprefix("hf://").partition("@")
    model = tf.AutoModel.from_pretrained(repository, revision=commit, use_kernels=False)
    pixels = processed(tf.AutoImageProcessor.from_pretrained(repository, revision=commit), video, stream)
    read = getattr(model, "get_video_features", None) or getattr(model, "get_image_features", model)
    assert cosine(extract_video(video, recipe, "cpu").appearance, read(pixels).pooler_output) > 0.999
    assert stream.definition == hf.from_name(name).definition
