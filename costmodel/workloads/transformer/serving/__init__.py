"""Serving a transformer.

A `deployment` has workers, whose `steps` are programs written from the layer. A batching policy
(`continuous`, `static` or `disaggregated`) takes the `traffic`, asks for the times of a few steps, and gives
the service that requests get. `design` puts all that on a machine.
"""
