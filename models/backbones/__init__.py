"""The networks that make features: what each needs and gives, and its weights."""
