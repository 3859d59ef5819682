"""From questions and a store to batches."""
