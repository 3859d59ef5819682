"""Lists and tables of video paths. A table of questions is one too."""
