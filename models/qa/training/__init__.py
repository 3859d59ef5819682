"""Fitting a model, and writing its run."""
