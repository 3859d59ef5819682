"""Ways through a file: all of it, a clip of it, its packets alone, or only what chosen frames need."""
