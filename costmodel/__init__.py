"""A vectorized analytical cost model of collective communication."""

from schedules.errors import InputError

__all__ = ["InputError"]
