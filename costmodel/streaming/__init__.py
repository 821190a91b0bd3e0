"""Sweeps too large for one table or one machine: reduced, streamed to files, or spread over a cluster."""
