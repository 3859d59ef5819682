"""The pictures that `--plot` draws."""
