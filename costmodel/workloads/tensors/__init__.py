"""A study's `tensors` and `program` as a `Program`.

`reader` and `steps` read the study into operations. `tensors`, `regions` and `reshard` count their bytes
symbolically (see `algebra`), so that one schedule serves every tensor shape of a sweep.
"""
