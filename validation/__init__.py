"""Trust: the event engine, and comparisons with it and with outside results."""
