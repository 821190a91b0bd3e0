"""Compiled models: a compiler's paths joined to a machine's settings, ready to price points."""
