"""Searching what a user names for videos."""
