"""Files, tables and threads, on a disk or in a bucket."""
