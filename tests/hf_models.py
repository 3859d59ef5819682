"""Tiny seeded models of transformers' families, saved as users save them."""

import pytest
import torch

WORDS = "a an the of is in on video what who where how color red green blue square circle moving left right cat dog man"
LAYERS = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
PICTURES = {"image_size": 32, "patch_size": 8}


def write_siglip(folder, words=WORDS, seed=0, channels=32):
    """Returns the network's name. Its tokenizer knows `words` in lower case."""
    transformers = pytest.importorskip("transformers")
    layers = LAYERS | {"hidden_size": channels}
    text = layers | {"vocab_size": write_tokenizer(folder, words), "max_position_embeddings": 16}
    tokens = {"pad_token_id": 0, "bos_token_id": None, "eos_token_id": 1}
    config = transformers.SiglipConfig(text_config=text | tokens, vision_config=layers | PICTURES)
    seeded(transformers.SiglipModel, config, seed).save_pretrained(folder)
    transformers.SiglipImageProcessor(size={"height": 32, "width": 32}, resample=2).save_pretrained(folder)
    return f"hf:{folder}"


def write_tokenizer(folder, words=WORDS):
    """One token a word, then an end token, as in SigLIP. Returns the size of the vocabulary."""
    from tokenizers import Tokenizer, models, pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast

    tokens = ["<pad>", "<eos>", "<unk>", *dict.fromkeys(words.split())]
    tokenizer = Tokenizer(models.WordLevel({token: number for number, token in enumerate(tokens)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing("$A <eos>", special_tokens=[("<eos>", 1)])
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>", eos_token="<eos>").save_pretrained(folder)
    return len(tokens)


def seeded(model_class, config, seed=0):
    """No weight is left at its starting zero or one, where losing it would go unnoticed."""
    with torch.random.fork_rng([]), torch.no_grad():
        torch.manual_seed(seed)
        model = model_class(config).eval()
        for values in model.parameters():
            values.add_(0.05 * torch.randn_like(values))
    return model
