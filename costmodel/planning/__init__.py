"""Planning a training job: its layouts, their ranking, and pictures of a step."""
