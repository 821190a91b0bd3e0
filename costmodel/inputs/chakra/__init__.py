"""Chakra execution traces as they are on disk: a graph of nodes for each rank, and groups of ranks."""
