"""What one structure of a study asks an engine to price, and the choice among its candidates."""
