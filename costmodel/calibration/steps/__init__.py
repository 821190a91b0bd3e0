"""Fitting a machine to measured training steps."""
