"""Which processors to use, and what they can do."""

import torch

from framesift.schemas.errors import FramesiftError, UsageError


def resolve_devices(name: str = "auto") -> list[torch.device]:
    """`auto` and `cuda` mean every visible GPU; only `auto` settles for the CPU."""
    gpus = [] if name == "cpu" else [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    if name == "cpu" or (name == "auto" and not (gpus and torch.cuda.is_available())):
        return [torch.device("cpu")]
    kind, _, index = name.partition(":")
    if name != "auto" and (kind != "cuda" or (index and not index.isdigit())):
        raise UsageError(f"Unknown device {name!r}. Use auto, cpu, cuda or cuda:N.")
    if not torch.cuda.is_available() or int(index or 0) >= len(gpus):
        raise FramesiftError(
            f"Device {name} was asked for, but torch {torch.__version__} can use {len(gpus) or 'no'} GPUs here. "
            "Check the driver and CUDA_VISIBLE_DEVICES, or use --device cpu."
        )
    return [gpus[int(index)]] if index else gpus


def has_onednn(device: torch.device) -> bool:
    """Whether oneDNN's fused convolutions are there to use. Off x86 they are missing or slow."""
    is_x86 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return device.type == "cpu" and is_x86 and torch.backends.mkldnn.is_available()


def has_fast_bfloat16(device: torch.device) -> bool:
    """True only where the hardware has it. Emulated, bfloat16 is about 40 times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
