"""Folders of numbered pictures, each read as one video."""
