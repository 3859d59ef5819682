"""The store: its format, its reader and writer, and its checks."""
