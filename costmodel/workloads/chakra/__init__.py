"""A Chakra trace as a program.

`graphs` says what each rank's nodes do, and `parties` matches them between ranks and finds the ranks that are
alike. `ordering` puts each rank's work in one order, `plan` writes that as runs, and `design` puts them on a
machine.
"""
