"""What a plan is made from: the sizes of a model, and the free memory of a machine."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Layer:
    weight_bytes: int
    """With its experts."""
    expert_bytes: int = 0
    kv_width: int = 0
    """How many numbers it keeps for each token, keys and values together."""
    has_window: bool = False
    state_bytes: int = 0
    """Its recurrent state, for one sequence."""


@dataclass(frozen=True)
class Facts:
    architecture: str
    trained_context: int
    layers: tuple[Layer, ...]
    input_bytes: int
    """The embedding tables, which llama.cpp keeps on the host."""
    output_bytes: int
    tied_bytes: int
    """The table that doubles as the output's weights, if one does. A device needs its own copy."""
    vocabulary_size: int
    width: int
    activation_width: int
    """How many numbers a token takes at the widest point of a layer."""
    window: int = 0
    pooling: str | None = None
    """How it makes one vector of an input's tokens. A reranker's is "rank", and a chat model has none."""
    is_causal: bool = True
    classifier: tuple[int, ...] = ()
    """How many outputs each layer of a reranker's head has."""
    projector_bytes: int = 0
    """The weights and buffers of its vision projector, if it is served with one."""

    @property
    def weight_bytes(self) -> int:
        return (
            self.input_bytes
            + sum(layer.weight_bytes for layer in self.layers)
            + self.output_bytes
            + self.projector_bytes
        )

    @property
    def has_experts(self) -> bool:
        return any(layer.expert_bytes for layer in self.layers)

    @property
    def has_attention(self) -> bool:
        return not self.is_causal or any(layer.kv_width for layer in self.layers)

    @property
    def is_recurrent(self) -> bool:
        return any(layer.state_bytes for layer in self.layers)

    @property
    def has_local_state(self) -> bool:
        return self.is_recurrent or self.window > 0

    @property
    def can_fork(self) -> bool:
        """These compress or index their cells, and llama.cpp aborts on a copy of part of a sequence."""
        return self.architecture not in ("deepseek4", "deepseek41", "qwen4exp", "glm5-next", "kimi-k31")


@dataclass(frozen=True)
class Device:
    """A GPU, or whatever another machine lends."""

    name: str
    free_bytes: int
    total_bytes: int
    description: str = ""
    shares_host_memory: bool = False
    """True of Apple's chips and of integrated GPUs."""
    endpoint: str | None = None
    """The HOST:PORT of a lent device."""


@dataclass(frozen=True)
class Machine:
    host_bytes: int
    """The RAM that is free before the model is loaded."""
    devices: tuple[Device, ...] = ()
    """In the order in which a token passes through them."""
