"""Downloads the weights of the recipes named, into the image's cache."""

import sys

from framesift.models.features.recipes import resolve_recipe
from framesift.models.features.weights import load_body

for recipe in sys.argv[1].split():
    for name, stream in resolve_recipe(recipe, {}).streams.items():
        load_body(name, stream)
