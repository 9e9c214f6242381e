"""Every setting. Each is a command-line option and a LLAMARELAY_* variable, both made from these classes."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, FilePath
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

ENV_PREFIX = "LLAMARELAY_"


def _split(value: Any) -> Any:
    return [item.strip() for item in value.split(",") if item.strip()] if isinstance(value, str) else value


# In a variable, the items are separated by commas.
Strings = Annotated[list[Annotated[str, Field(min_length=1)]], NoDecode, BeforeValidator(_split)]


def _split_each(value: Any) -> Any:
    """llama.cpp's users write these lists with commas on the command line too."""
    return _split(",".join(map(str, value)) if isinstance(value, list) else value)


def _check_endpoint(value: str) -> str:
    found = re.fullmatch(r"[\w.-]+:(\d{1,5})", value, re.ASCII)
    if not found or not 0 < int(found[1]) < 65536:
        raise ValueError(f"{value!r} is not HOST:PORT, with a name or an IPv4 address")
    return value


def _check_proportions(values: list[float]) -> list[float]:
    if values and not any(values):
        raise ValueError("one of the numbers must be above 0")
    return values


Names = Annotated[list[str], NoDecode, BeforeValidator(_split_each)]
Endpoints = Annotated[
    list[Annotated[str, AfterValidator(_check_endpoint)]], NoDecode, BeforeValidator(_split_each)
]
Proportions = Annotated[
    list[Annotated[float, Field(ge=0, le=1e15)]],
    NoDecode,
    BeforeValidator(_split_each),
    AfterValidator(_check_proportions),
]


class _Variables(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=ENV_PREFIX, env_ignore_empty=True)


class RedisSettings(_Variables):
    redis_url: str | None = Field(
        None, repr=False, description="A redis://, rediss://, unix:// or redis+sentinel:// URL."
    )


class LogSettings(_Variables):
    log_level: Literal["debug", "info", "warning", "error"] = Field("info", description="The least to log.")
    log_format: Literal["text", "json"] = Field("text", description="How log lines are written.")


class Settings(LogSettings, RedisSettings):
    grace: float = Field(30, ge=0, description="Seconds that running answers get to finish after SIGTERM.")


class HardwareSettings(_Variables):
    threads: int | None = Field(
        None, ge=1, description="CPU threads. Default: the performance cores or the CPU quota."
    )
    device: Names = Field(
        [], description="A device that `doctor` lists, such as CUDA0, or none. Repeatable. Default: all."
    )
    gpu_memory_mb: float | None = Field(
        None, gt=0, le=1e9, description="The most MB to use of each device. Default: what is free."
    )


class PullSettings(_Variables):
    allow_pull: bool = Field(
        False,
        description="Let /api/pull and /api/delete change the model cache. Pods and workers both need it.",
    )


class ApiSettings(PullSettings, Settings):
    host: str = Field("127.0.0.1", description="The address to bind.")
    port: int = Field(8000, ge=0, le=65535, description="The port to bind.")
    api_key: Strings = Field([], repr=False, description="A key that clients must send. Repeatable.")
    require_key: bool = Field(
        False, description="Ask for a key even with no --api-key: one from `llamarelay keys add`."
    )
    max_queue: int = Field(1024, ge=1, description="Waiting requests per model, past which the reply is 429.")
    queue_timeout: float = Field(
        300, gt=0, le=3600, description="Seconds that a request may wait for a worker before a 503."
    )
    requests_per_minute: int | None = Field(None, ge=1, description="A limit for each key, across all pods.")
    tokens_per_minute: int | None = Field(
        None, ge=1, description="A limit on prompt and completion tokens for each key, across all pods."
    )
    response_ttl: int = Field(
        86_400, ge=1, le=365 * 86_400, description="Seconds that a stored Responses API reply is kept."
    )
    response_quota_mb: float = Field(
        256, gt=0, description="MB of Redis for each key's stored responses, past which the oldest go."
    )
    picture_quota_mb: float = Field(
        128, gt=0, description="MB of Redis for each key's pictures, past which the least recently used go."
    )
    file_ttl: int = Field(
        30 * 86_400,
        ge=1,
        le=365 * 86_400,
        description="Seconds that a file, or a batch that has ended, is kept.",
    )
    file_quota_mb: float = Field(
        512, gt=0, description="MB of Redis for files and batches. Each key is sure of an even share."
    )
    request_memory_mb: float = Field(
        128, ge=1, description="MB for the large requests that a pod holds at once. A key gets half."
    )
    cors_origin: Strings = Field([], description="A browser origin that may call the API, or *. Repeatable.")
    declare_model: Strings = Field(
        [], description="A model whose requests wait even before it has a worker. Repeatable."
    )

    @property
    def asks_for_key(self) -> bool:
        return self.require_key or bool(self.api_key)


class WorkerSettings(HardwareSettings, Settings):
    name: str | None = Field(None, description="The model's id for clients. Default: from MODEL.")
    alias: Strings = Field(
        [], description="Another name for the model, in which * stands for any text. Repeatable."
    )
    slots: int = Field(
        16, ge=1, le=256, description="How many choices run at once. Unless set, fewer if memory is short."
    )
    context: int | None = Field(
        None,
        ge=16,
        description="The most tokens in one request. Default: the model's, as far as it fits.",
    )
    kv_tokens: int | None = Field(
        None,
        ge=16,
        description="The size of the KV pool that slots and cache share. Default: by free memory.",
    )
    cache_ram_mb: float | None = Field(
        None,
        ge=0,
        description="MB of RAM for prompts that leave the KV pool; 0 is off. Default: by free memory.",
    )
    cache_disk_mb: float | None = Field(
        None,
        ge=0,
        description="MB of disk for prompts that leave RAM; 0 is off. "
        "Default: by free space, but off for `worker MODEL` with no --cache-dir.",
    )
    cache_dir: Path | None = Field(
        None, description="A directory for the prompt cache, written as it goes. Workers can share it."
    )
    cache_ttl: int = Field(7 * 86_400, ge=1, description="Seconds that an unused prompt is kept on disk.")
    gpu_layers: int | None = Field(
        None, ge=0, description="Layers on the GPU, if there is one. Default: all that fit."
    )
    cpu_moe: bool = Field(
        False, description="Keep all experts on the CPU, and not only those that do not fit."
    )
    tensor_split: Proportions = Field(
        [], description="Each device's share of the layers, such as 3,1. Default: by free memory."
    )
    kv_type: Literal["f16", "bf16", "q8_0", "q4_0"] = Field(
        "f16", description="How a chat model's KV pool is stored. q8_0 about halves it."
    )
    rpc: Endpoints = Field([], description="The HOST:PORT of a `llamarelay device` to use. Repeatable.")
    rpc_timeout: float = Field(
        30, gt=0, le=3600, description="Seconds that a lent device may stay silent before the worker ends."
    )
    draft_model: str | None = Field(
        None, description="A small MODEL with the same vocabulary, which guesses ahead wherever that pays."
    )
    chat_template: FilePath | None = Field(
        None, description="A Jinja file to use instead of the model's own."
    )
    family: str | None = Field(None, description="The format of calls and reasoning. Default: detected.")
    mmproj: str | None = Field(
        None, description="The GGUF of a vision projector, or none. Default: that of MODEL's repo or folder."
    )
    image_tokens: int | None = Field(
        None, ge=1, le=65536, description="The most tokens for one picture. Default: the model's own limit."
    )
    sampling_defaults: Literal["model", "openai"] = Field(
        "model",
        description="For a request that sets no sampling: the model's own, or temperature 1 over all tokens.",
    )
    health_file: Path | None = Field(
        None, description="A file to touch every 2 seconds once the model is loaded, for health checks."
    )


class LibrarySettings(PullSettings, WorkerSettings):
    config: Path | None = Field(
        None, description="A TOML file of models to load on demand, in place of MODEL."
    )


class ServeSettings(LibrarySettings, ApiSettings):
    data_dir: Path | None = Field(
        None,
        description="Where the private Redis keeps batches, files, responses and keys. "
        "Default: in the user's state folder.",
    )


class ServerChoice(RedisSettings):
    """Which server a command is about. With none of these, it is the one `serve` that is running."""

    url: str | None = Field(None, description="A server's address. Default: the running `serve`.")
    data_dir: Path | None = Field(None, description="Picks one of several running `serve`s by its data.")


class StatusSettings(ServerChoice):
    api_key: Strings = Field([], repr=False, description="The key to send to --url. Of several, the first.")


class DeviceSettings(HardwareSettings, LogSettings):
    host: str = Field("127.0.0.1", description="The address to bind.")
    port: int = Field(50052, ge=0, le=65535, description="The port to bind.")
    allow_remote: bool = Field(
        False, description="Allow a --host other than loopback. Whoever reaches the port can run code here."
    )
    weights_dir: Path | None = Field(
        None, description="Where weights are kept for the next start. Default: in the model cache."
    )


class ClientSettings(_Variables):
    url: str = Field("http://127.0.0.1:8000", description="The server, with or without /v1.")
    api_key: Strings = Field([], repr=False, description="The key to send. Of several, the first.")


class BatchSettings(ClientSettings):
    completion_window: str = Field("24h", description="How long the batch may take, from 1h to 720h.")
