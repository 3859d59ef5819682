"""Comparing stored videos: with a query, and with each other."""
