"""A training step as a program.

All that gives sizes, counts and times here takes one layout or arrays of many, and takes times as numbers,
arrays, expressions or places on a tape. So a study and a plan run the same code.
"""
