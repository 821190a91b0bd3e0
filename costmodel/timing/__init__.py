"""A job to a formula, and the formula to numbers."""
