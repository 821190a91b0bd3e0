"""Auditing a communicator experiment against the model."""
