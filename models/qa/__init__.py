"""Video question answering on a feature store."""
