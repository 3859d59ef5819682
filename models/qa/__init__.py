"""Video question answering on a feature store: models, trainer and evaluation."""
