"""Pipeline schedules. Each is a function that lists one stage's passes in order."""
