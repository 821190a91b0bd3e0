"""A study's `tensors` and `program` as a `Program`.

`reader` and `steps` read the study into operations. `tensors`, `regions` and `reshard` count their bytes, in
the `algebra` of the study's numbers.
"""
