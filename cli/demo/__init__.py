"""The whole story on a small generated collection."""
