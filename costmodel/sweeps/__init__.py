"""Running a study's grid through an engine, as one stream of blocks."""
