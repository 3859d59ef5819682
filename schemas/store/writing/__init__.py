"""Changing a store: commits, the files that plain readers go by, and erasing."""
