"""The papers' networks, one family to a file. Each imports torch only to run, so that recipes resolve without it."""
