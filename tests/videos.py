"""Small generated videos."""

from fractions import Fraction

import av
import numpy as np
from PIL import Image

# (file name, codec, pixel format, muxer options): the kinds of file that users bring.
KINDS = {
    "h264.mp4": ("libx264", "yuv420p", {}),
    "faststart.mp4": ("libx264", "yuv420p", {"movflags": "+faststart"}),
    "fragmented.mp4": ("libx264", "yuv420p", {"movflags": "frag_keyframe+empty_moov"}),
    "dash.mp4": ("libx264", "yuv420p", {"movflags": "dash+global_sidx"}),
    "hevc.mov": ("libx265", "yuv420p10le", {"movflags": "+faststart"}),
    "prores.mov": ("prores_ks", "yuv422p10le", {"movflags": "+faststart"}),
    "mpeg4.3gp": ("mpeg4", "yuv420p", {"movflags": "+faststart"}),
    "h264.mkv": ("libx264", "yuv444p", {}),
    "deep.mkv": ("ffv1", "gbrp16le", {}),
    "vp8.webm": ("libvpx", "yuv420p", {}),
    "live.webm": ("libvpx-vp9", "yuv420p", {"live": "1"}),
    "h264.avi": ("libx264", "yuv420p", {}),
    "mjpeg.avi": ("mjpeg", "yuvj422p", {}),
    "bgr.avi": ("rawvideo", "bgr24", {}),
    "yuyv.avi": ("rawvideo", "yuyv422", {}),
    "sorenson.flv": ("flv", "yuv420p", {}),
    "h264.flv": ("libx264", "yuv420p", {}),
    "wmv2.wmv": ("wmv2", "yuv420p", {}),
    "mpeg1.mpg": ("mpeg1video", "yuv420p", {}),
    "mpeg2.vob": ("mpeg2video", "yuv420p", {}),
    "mpeg2.ts": ("mpeg2video", "yuv420p", {}),
    "h264.ts": ("libx264", "yuv420p", {}),
    "h264.m2ts": ("libx264", "yuv420p", {}),
    "hevc.ts": ("libx265", "yuv420p", {}),
    "vp8.ogv": ("libvpx", "yuv420p", {}),
    "mpeg2.mxf": ("mpeg2video", "yuv420p", {}),
    "mpeg4.nut": ("mpeg4", "yuv420p", {}),
    "rv20.rm": ("rv20", "yuv420p", {}),
    "vp9.ivf": ("libvpx-vp9", "yuv420p", {}),
    "plain.y4m": ("rawvideo", "yuv420p", {}),
    "palette.gif": ("gif", "rgb8", {}),
    "lossless.apng": ("apng", "rgb24", {}),
    "raw.mjpeg": ("mjpeg", "yuvj420p", {}),
    "raw.h264": ("libx264", "yuv420p", {}),
    "raw.hevc": ("libx265", "yuv420p", {}),
    "raw.m2v": ("mpeg2video", "yuv420p", {}),
}
CODEC_OPTIONS = {
    "libx264": {"crf": "16"},
    "libx265": {"crf": "16", "preset": "ultrafast", "x265-params": "log-level=none:pools=none:frame-threads=1"},
    "libvpx": {"cpu-used": "8"},
    "libvpx-vp9": {"cpu-used": "8", "deadline": "realtime"},
}


def footage(seed, frames=24, width=96, height=64):
    """A textured scene that pans and pauses, different for each seed."""
    rng = np.random.default_rng(seed)
    shifts = np.cumsum(np.repeat(rng.integers(0, 4, frames // 6 + 1), 6)[:frames] | 1)
    size = (width + shifts[-1], height)
    layers = (rng.integers(0, 256, (height // cell + 1, size[0] // cell + 1, 3), np.uint8) for cell in (32, 12, 5))
    scene = sum(np.asarray(Image.fromarray(layer).resize(size), float) * w for layer, w in zip(layers, (0.6, 0.3, 0.1)))  # noqa: B905
    return [np.ascontiguousarray(scene[:, shift : shift + width].astype(np.uint8)) for shift in shifts]


def write_video(path, pictures, codec="libx264", pix_fmt="yuv420p", muxer=None, gop=12):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w", container_options=muxer or {}) as out:
        stream = out.add_stream(codec, rate=25, options=dict(CODEC_OPTIONS.get(codec, {})))
        stream.height, stream.width = pictures[0].shape[:2]
        stream.pix_fmt, stream.gop_size, stream.bit_rate, stream.thread_count = pix_fmt, gop, 2_000_000, 1
        for number, picture in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(picture, format="rgb24")
            frame = frame.reformat(format=pix_fmt, dst_color_range="JPEG" if "yuvj" in pix_fmt else None)
            frame.pts, frame.time_base = number, Fraction(1, 25)
            out.mux(stream.encode(frame))
        out.mux(stream.encode())
    return path


def write_collection(folder, count, first_seed=0):
    return [write_video(folder / f"v{seed:02d}.mp4", footage(seed)) for seed in range(first_seed, first_seed + count)]
