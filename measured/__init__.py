"""Timings from real GPU systems, and the scripts that fit the shipped figures to them."""
