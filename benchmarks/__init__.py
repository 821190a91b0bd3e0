"""The source of every speed and memory measurement. Run `make bench` on an otherwise idle machine."""
