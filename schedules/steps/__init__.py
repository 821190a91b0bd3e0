"""The schedule format: a table of steps, and the ways to write, order and print one."""
