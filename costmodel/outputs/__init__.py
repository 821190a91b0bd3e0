"""Writing results: files, tables and plots."""
