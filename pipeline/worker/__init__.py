"""One process at work: decoders, inference lanes and commits."""
