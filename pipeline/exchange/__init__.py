"""To and from the files that other question-answering code reads."""
