"""A program's time from the times of its operations, each of which is compiled once."""
