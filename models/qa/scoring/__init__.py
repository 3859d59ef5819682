"""Using a trained run: its figures on many questions, and its answer to one."""
