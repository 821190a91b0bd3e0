"""Timings from real GPU systems, and the scripts that fit the shipped constants to them."""
