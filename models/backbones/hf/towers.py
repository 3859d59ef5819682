"""One side of a model, built by transformers' own code from tensors that we have read and checked."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from framesift.models.backbones.hf.definition import Definition, config_of, transformers_at_work
from framesift.models.backbones.hf.families import Read
from framesift.models.backbones.spec import MisfitError


def build_tower(
    definition: Definition, without: Sequence[str], read: Read, state: dict[str, Tensor] | None = None
) -> Any:
    """The model less some parts, with `read` as its forward. With no state it is on the meta device, and has shapes."""
    with transformers_at_work(f"Can't load the {definition.model['model_type']} model") as transformers:
        whole = getattr(transformers, definition.family.model_class)
        kind = _cut_down(whole, [*definition.family.unused, *without], read)
        config = config_of(transformers, definition.model)
        if state is None:
            with torch.device("meta"):
                return kind(config)
        model, found = kind.from_pretrained(
            None,
            config=config,
            state_dict=state,
            dtype=torch.float32,
            attn_implementation="sdpa" if whole._supports_sdpa else "eager",
            use_kernels=False,
            ignore_mismatched_sizes=True,  # so that they are reported, and refused below
            output_loading_info=True,
        )
    lacking = {*found["missing_keys"], *(key for key, *_ in found["mismatched_keys"])}
    for key, values in model.state_dict().items():
        if key in lacking and values.is_floating_point():  # a batch norm's counter is never used
            raise MisfitError(f"it has no {key} of shape {tuple(values.shape)}")
    _keep_constants_as_buffers(model)
    return model.eval().requires_grad_(False)


def _cut_down(whole: Any, without: Sequence[str], read: Read) -> Any:
    """A subclass with the same name, by which transformers knows how to rename an older checkpoint's weights."""

    def __init__(self: nn.Module, config: Any) -> None:
        whole.__init__(self, config)
        for part in without:
            setattr(self, part, None)

    def _init_weights(self: nn.Module, module: nn.Module) -> None:
        """Fills in a layer's constants. For the whole model, it would reach for parts that are gone."""
        if module is not self:
            whole._init_weights(self, module)

    members = {"__init__": __init__, "_init_weights": _init_weights, "encode": whole.forward, "forward": read}
    return type(whole.__name__, (whole,), members | {"__module__": whole.__module__})


def _keep_constants_as_buffers(model: nn.Module) -> None:
    """Or they stay on the host, and a CUDA graph can't record their copying. VideoMAE's positions are such."""
    for module in model.modules():
        for name, value in list(vars(module).items()):
            if isinstance(value, Tensor):
                delattr(module, name)
                module.register_buffer(name, value, persistent=False)
