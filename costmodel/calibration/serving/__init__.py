"""Fitting a machine to measured serving runs."""
