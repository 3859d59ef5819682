"""The commands: each turns its flags into a call of the library, and prints the result."""
