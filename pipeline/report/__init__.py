"""One web page about a store and a run."""
