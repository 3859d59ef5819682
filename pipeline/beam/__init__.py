"""The Beam transforms, and the runners that they run on."""
