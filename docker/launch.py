"""The Flex Template's entry. Templates pass only --name=value, so this puts them as `framesift extract` takes them."""

import argparse
import shlex
import sys

from framesift.cli.commands.extract import SOME_REJECTED
from framesift.cli.main import main

parser = argparse.ArgumentParser(allow_abbrev=False)
parser.add_argument("--videos", action="append", required=True)
parser.add_argument("--store", action="append", required=True)
parser.add_argument("--flags", action="extend", type=shlex.split, default=[])
own, beam_args = parser.parse_known_args()
if len(own.store) > 1:
    parser.error(f"--store is given {len(own.store)} times. Give it once.")
sys.argv = ["framesift", "extract", *own.videos, *own.store, *own.flags, *beam_args]
try:
    main()
except SystemExit as stop:
    # Dataflow takes any other status than 0 for a failed launch.
    sys.exit(0 if stop.code == SOME_REJECTED else stop.code)
