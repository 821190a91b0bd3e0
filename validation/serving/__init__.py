"""A simulator of requests and their scheduler, which shares only the time of a step with the model."""

from validation.serving.comparing import ServingAgreement, simulate_serving, validate_serving

__all__ = ["ServingAgreement", "simulate_serving", "validate_serving"]
