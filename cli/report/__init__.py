"""`framesift report`: a store, and a run on it, as one page."""
