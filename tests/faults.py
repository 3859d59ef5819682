"""Decoders that crash, hang or are killed on files whose names say so, as FFmpeg can on bad bytes."""

import sys

FAULTY_DECODER = """
import av, ctypes, errno, os, signal, time
from framesift.pipeline.decoding import process as worker

def read_video(footage, *arguments, real=worker.read_video, **options):
    name = os.path.basename(path := footage.path)
    if name.startswith("flaky") and not os.path.exists(path + ".tried"):
        open(path + ".tried", "w").close()
        os.abort()
    if name.startswith("crash"):
        ctypes.string_at(0)
    if name.startswith("hang"):
        time.sleep(600)
    if name.startswith("greedy"):
        os.kill(os.getpid(), signal.SIGKILL)
    if name.startswith("stopped"):
        os.kill(os.getpid(), signal.SIGTERM)
    if name.startswith("quits"):
        os._exit(1)
    if name.startswith("bug"):
        raise TypeError("open() got an unexpected keyword argument")
    if name.startswith("blip") and not os.path.exists(path + ".tried"):
        open(path + ".tried", "w").close()
        raise av.error.InvalidDataError(1094995529, "Invalid data found when processing input")
    if name.startswith("handles"):
        raise av.error.OSError(errno.EMFILE, "Too many open files")
    return real(footage, *arguments, **options)

worker.read_video = read_video
worker.main()
"""
COMMAND = [sys.executable, "-c", FAULTY_DECODER]
