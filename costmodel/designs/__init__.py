"""From settings to work: the schedules that one choice of structural settings asks an engine to price."""
