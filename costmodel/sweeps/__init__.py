"""Running a study's grid through an engine, a block at a time, into a table."""
