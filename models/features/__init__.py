"""The networks that turn pictures into features: what they are, their weights, and how they run fast."""
