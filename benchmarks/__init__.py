"""Where every speed and memory figure comes from. Run `make bench`, on a machine that is otherwise idle."""
