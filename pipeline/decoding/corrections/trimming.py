"""What is shown of a frame: the part inside the container's crop, and one moment if it is interlaced."""

from typing import cast

import av
from av.filter import Graph

from framesift.pipeline.decoding.corrections.container import Crop

SMALLEST_INTERLACED = 16  # pixels each way; bwdif needs a few lines of colour
WHOLE_PIXELS = "yuv444p|yuv444p16le|gbrp|gbrp16le"


def trimmed(frame: av.VideoFrame, crop: Crop) -> av.VideoFrame:
    filters = []
    if frame.interlaced_frame and min(frame.width, frame.height) >= SMALLEST_INTERLACED:
        # bwdif makes a stream's first frame from one field alone. With a new stream for each, no neighbour matters.
        filters.append(("bwdif", "mode=send_frame:parity=tff"))
    if any(crop):
        left, right, top, bottom = crop.within(frame)
        if any(edge % 2 for edge in (left, top, frame.width - right, frame.height - bottom)):
            filters.append(("format", WHOLE_PIXELS))  # or the edge would run through colours that two pixels share
        filters.append(("crop", f"w=iw-{left + right}:h=ih-{top + bottom}:x={left}:y={top}"))
    if not filters:
        return frame
    graph = Graph()
    graph.threads = 1
    source = ("buffer", f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1")
    graph.link_nodes(*(graph.add(*step) for step in (source, *filters)), graph.add("buffersink"))
    graph.vpush(frame)
    graph.vpush(frame)  # bwdif answers only once it has a next frame
    return cast(av.VideoFrame, graph.vpull())
