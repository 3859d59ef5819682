"""The Flex Template's entry. Templates pass only --name=value, so this puts them as `framesift extract` takes them."""

import argparse
import shlex
import sys

from framesift.cli.main import main

parser = argparse.ArgumentParser(allow_abbrev=False)
parser.add_argument("--videos", required=True)
parser.add_argument("--store", required=True)
parser.add_argument("--flags", default="")
own, beam_args = parser.parse_known_args()
sys.argv = ["framesift", "extract", own.videos, own.store, *shlex.split(own.flags), *beam_args]
main()
