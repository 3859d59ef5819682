"""From a video file to the pictures at its sample points. Imports neither torch nor Beam, so decoders start fast."""
