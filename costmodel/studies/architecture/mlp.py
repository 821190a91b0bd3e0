"""Feed-forward blocks: one MLP for all tokens, or experts that a router chooses among."""

from __future__ import annotations

from dataclasses import dataclass

from costmodel.inputs.expressions.arithmetic import Value
from costmodel.studies.architecture.block import Block, Matrix, Stored
from schedules.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Mlp(Block):
    """Two matrices around an activation function, or three if it is `gated`, as SwiGLU is."""

    launches = 6

    ffn: int
    gated: bool = False
    bias: bool = False

    def matrices(self, tp: int) -> list[Matrix]:
        return [Matrix(self.hidden, self._inputs / tp), Matrix(self.ffn / tp, self.hidden)]

    @property
    def vectors(self) -> int:
        return self._inputs + self.hidden if self.bias else 0

    def elementwise_bytes(self, tp: int) -> Value:
        return 2 * (self._inputs + self.ffn) / tp

    def stored(self, tp: int) -> Stored:
        return Stored(self._inputs / tp, self.ffn / tp)

    @property
    def _inputs(self) -> int:
        """The width that the activation function reads."""
        return 2 * self.ffn if self.gated else self.ffn


@dataclass(frozen=True, kw_only=True)
class Experts(Block):
    """A router sends each token to `top_k` of the `experts`, which lie in at most `top_groups` of `groups`.

    Every token also passes shared experts that are `shared_ffn` wide in all. With `latent`, tokens are
    projected to that width for the routed experts, and back. The methods that take `tp` describe what every
    token passes, and `expert` describes one routed expert.
    """

    launches = 16

    experts: int
    top_k: int
    ffn: int
    gated: bool = False
    shared_ffn: int = 0
    shared_gate: bool = False
    latent: int = 0
    groups: int = 0
    top_groups: int = 0
    bias: bool = False  # In the routed experts.
    shared_bias: bool = False  # In the shared experts and the projections.
    router_bias: bool = False

    def __post_init__(self) -> None:
        if self.top_k > self.experts:
            raise InputError(f"each token goes to {self.top_k} experts, but there are {self.experts}.")
        if self.top_groups > self.groups:
            raise InputError(
                f"each token goes to {self.top_groups} groups of experts, but there are {self.groups}."
            )

    @property
    def expert(self) -> Mlp:
        return Mlp(hidden=self.latent or self.hidden, ffn=self.ffn, gated=self.gated, bias=self.bias)

    @property
    def parameters(self) -> int:
        return super().parameters + self.experts * self.expert.parameters

    @property
    def active_weights(self) -> int:
        return super().active_weights + self.top_k * self.expert.active_weights

    def matrices(self, tp: int) -> list[Matrix]:
        matrices = [Matrix(self.hidden, self.experts + self.shared_gate, replicated=True)]
        if self.latent:
            matrices.append(Matrix(self.hidden, self.latent, replicated=True))
            matrices.append(Matrix(self.latent, self.hidden, replicated=True))
        if self.shared_ffn:
            matrices += self._shared.matrices(tp)
        return matrices

    @property
    def vectors(self) -> int:
        shared = self._shared.vectors if self.shared_ffn else 0
        projections = self.latent + self.hidden if self.latent and self.shared_bias else 0
        return self.router_bias * self.experts + shared + projections

    def elementwise_bytes(self, tp: int) -> Value:
        return self._shared.elementwise_bytes(tp)

    def stored(self, tp: int) -> Stored:
        return self._shared.stored(tp)

    @property
    def _shared(self) -> Mlp:
        return Mlp(hidden=self.hidden, ffn=self.shared_ffn, gated=self.gated, bias=self.shared_bias)
