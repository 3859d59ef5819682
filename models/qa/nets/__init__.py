"""The networks that answer questions, and what they are made of."""
