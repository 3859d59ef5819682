"""Downloads the weights of the recipes named, into the image's cache."""

import sys

from framesift.models.backbones.weights import load_body
from framesift.models.recipes.resolver import resolve_recipe

for recipe in sys.argv[1].split():
    for name, stream in resolve_recipe(recipe, {}).streams.items():
        load_body(name, stream)
