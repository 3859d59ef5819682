"""HDR and rare colour matrices, brought to the RGB that an ordinary video of the same scene would give.

swscale resizes them, and the formulas of BT.2100 and H.273 do the rest on the small picture. swscale refuses these
matrices, and its own tone mapping either clips all highlights or darkens the whole scene.
"""

import av
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc, VideoReformatter

from framesift.pipeline.decoding.corrections.container import is_dolby_vision_only
from framesift.schemas import BadVideoError

# Matrices, by their H.273 numbers.
RESERVED, YCGCO, FROM_PRIMARIES, ICTCP = 3, 8, 12, 14
CONSTANT_LUMINANCE = (10, 13)
UNKNOWN_MATRICES = {11: "Y'D'zD'x", 15: "IPT-C2", 16: "YCgCo-Re", 17: "YCgCo-Ro"}
RARE_MATRICES = {RESERVED, YCGCO, FROM_PRIMARIES, ICTCP, *CONSTANT_LUMINANCE, *UNKNOWN_MATRICES}
PQ, HLG = ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67

WHITE_NITS = 203  # of paper, in HDR (BT.2408)
HLG_PEAK_NITS = 1000
GAMMA = 2.4  # of an SDR screen (BT.1886)
KNEE = 0.75  # the share of white's light above which tones are squeezed, to make room for highlights

# Red's and blue's shares of luminance.
BT709_SHARES, BT2020_SHARES = (0.2126, 0.0722), (0.2627, 0.0593)
SHARES: dict[int, tuple[float, float]] = {
    ColorPrimaries.BT709: BT709_SHARES,
    ColorPrimaries.BT470BG: (0.2220, 0.0713),
    ColorPrimaries.SMPTE170M: (0.2124, 0.0866),
    ColorPrimaries.SMPTE432: (0.2290, 0.0793),
}
BT2020_TO_BT709 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]])
TO_BT709: dict[int, np.ndarray] = {
    ColorPrimaries.BT709: np.eye(3),
    ColorPrimaries.SMPTE432: np.array([[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]]),
}
FROM_YCGCO = np.array([[1, -1, 1], [1, 1, 0], [1, -1, -1]])
LMS_TO_BT2020 = np.linalg.inv(np.array([[1688, 2146, 262], [683, 2951, 462], [99, 309, 3688]]) / 4096)
ICTCP_TO_LMS = {
    PQ: np.linalg.inv(np.array([[2048, 2048, 0], [6610, -13613, 7003], [17933, -17390, -543]]) / 4096),
    HLG: np.linalg.inv(np.array([[2048, 2048, 0], [3625, -7465, 3840], [9500, -9212, -288]]) / 4096),
}


def has_odd_colours(frame: av.VideoFrame) -> bool:
    return frame.color_trc in (PQ, HLG) or (frame.colorspace in RARE_MATRICES and _matrix_matters(frame))


def check_colours(frame: av.VideoFrame, stream: av.VideoStream | None = None) -> None:
    name = UNKNOWN_MATRICES.get(frame.colorspace)
    if frame.colorspace in CONSTANT_LUMINANCE and frame.color_trc in (PQ, HLG):
        name = "HDR with constant luminance"
    if stream and is_dolby_vision_only(stream):
        name = "Dolby Vision with no HDR10 or HLG layer"
    if name and _matrix_matters(frame):
        raise BadVideoError(f"its colours are coded as {name}, which FFmpeg can't convert; export it as BT.709")


def readable_matrix(frame: av.VideoFrame) -> dict[str, int]:
    """Options for `reformat`, which refuses a rare matrix even where it has no use for it."""
    is_rare = frame.colorspace in RARE_MATRICES
    return {"src_colorspace": Colorspace.ITU709, "dst_colorspace": Colorspace.ITU709} if is_rare else {}


def ordinary_rgb(frame: av.VideoFrame, reformatter: VideoReformatter, shape: tuple[int, int], how: int) -> np.ndarray:
    """(3, y, x) bytes, from a frame that `has_odd_colours`. `how` is swscale's interpolation."""
    check_colours(frame)
    matrix = frame.colorspace if frame.colorspace in RARE_MATRICES and _matrix_matters(frame) else RESERVED
    planes = "gbrp16le" if matrix == RESERVED else "yuv444p16le"
    options = readable_matrix(frame) | {"interpolation": how, "dst_color_range": ColorRange.JPEG, "threads": 1}
    resized = reformatter.reformat(frame, *shape, planes, **options)
    signal = np.array([_samples(plane) for plane in resized.planes], np.float32) / 65535
    if matrix == RESERVED:
        signal = signal[[2, 0, 1]]
    else:
        signal[1:] -= 0.5

    curve = HLG if frame.color_trc == HLG else PQ if frame.color_trc == PQ or matrix == ICTCP else None
    shares = SHARES.get(frame.color_primaries, BT2020_SHARES)
    if matrix == YCGCO:
        signal = _mix(FROM_YCGCO, signal)
    elif matrix == FROM_PRIMARIES:
        signal = _from_luma(signal, *shares)
    elif matrix in CONSTANT_LUMINANCE:
        signal = _from_constant_luminance(signal, *shares)
    elif matrix == ICTCP:
        signal = _mix(ICTCP_TO_LMS[curve or PQ], signal)
    if curve:
        light = _light(signal, curve)
        light = _mix(LMS_TO_BT2020, light) if matrix == ICTCP else light
        signal = _tone_mapped(light, curve, frame.color_primaries)
    return (255 * signal.clip(0, 1) + 0.5).astype(np.uint8)


def _matrix_matters(frame: av.VideoFrame) -> bool:
    return frame.colorspace != RESERVED and not frame.format.is_rgb and len(frame.format.components) > 2


def _samples(plane: av.video.plane.VideoPlane) -> np.ndarray:
    return np.frombuffer(plane, "<u2").reshape(plane.height, -1)[:, : plane.width]  # type: ignore[call-overload]


def _mix(matrix: np.ndarray, channels: np.ndarray) -> np.ndarray:
    return np.tensordot(matrix.astype(np.float32), channels, 1)


def _from_luma(signal: np.ndarray, red_share: float, blue_share: float) -> np.ndarray:
    luma, blue, red = (
        signal[0],
        signal[0] + 2 * (1 - blue_share) * signal[1],
        signal[0] + 2 * (1 - red_share) * signal[2],
    )
    return np.array([red, (luma - red_share * red - blue_share * blue) / (1 - red_share - blue_share), blue])


def _from_constant_luminance(signal: np.ndarray, red_share: float, blue_share: float) -> np.ndarray:
    """Here luma is made from light, so green has to be found in light too."""

    def coded(light: np.ndarray | float) -> np.ndarray:
        return np.where(light < 0.018, 4.5 * light, 1.099 * np.maximum(light, 0.018) ** 0.45 - 0.099)

    def primary(difference: np.ndarray, share: float) -> np.ndarray:
        return signal[0] + 2 * difference * np.where(difference <= 0, coded(1 - share), 1 - coded(share))

    red, blue = primary(signal[2], red_share), primary(signal[1], blue_share)
    known = np.array([signal[0], red, blue]).clip(0, 1)
    light = np.where(known < 0.081, known / 4.5, ((known + 0.099) / 1.099) ** (1 / 0.45))
    green = (light[0] - red_share * light[1] - blue_share * light[2]) / (1 - red_share - blue_share)
    return np.array([red, coded(green), blue])


def _light(signal: np.ndarray, curve: int) -> np.ndarray:
    """From 0 to 1: on the screen for PQ, in the scene for HLG."""
    signal = signal.clip(0, 1)
    if curve == HLG:
        return np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    power = signal ** (32 / 2523)
    return (np.maximum(power - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * power)) ** (8192 / 1305)


def _tone_mapped(light: np.ndarray, curve: int, primaries: int) -> np.ndarray:
    """One fixed curve, so a frame's look depends on no other. All three channels are scaled alike, to keep the hue."""
    light = _mix(TO_BT709.get(primaries, BT2020_TO_BT709), light).clip(0)
    if curve == HLG:
        luminance = _mix(np.array([BT709_SHARES[0], 1 - sum(BT709_SHARES), BT709_SHARES[1]]), light)
        light *= HLG_PEAK_NITS / WHITE_NITS * luminance**0.2
    else:
        light *= 10_000 / WHITE_NITS
    brightest = np.maximum(light.max(0), KNEE)
    excess = (brightest - KNEE) / (1 - KNEE)
    return (light * ((KNEE + (1 - KNEE) * excess / (1 + excess)) / brightest)) ** (1 / GAMMA)
