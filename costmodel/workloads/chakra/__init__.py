"""A Chakra trace as a program.

`graphs` says what each rank's nodes do. `communicators` matches them between ranks, and finds the ranks that
are alike. `tasks` joins them into one task graph, and `design` puts that on a machine.
"""
