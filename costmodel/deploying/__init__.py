"""Searching for the deployment that serves a model best."""
