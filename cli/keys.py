"""`llamarelay keys`."""

import asyncio
import contextlib
import json
import sys
import time
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import Annotated, Any

import typer
from pydantic import ValidationError

from cli.fleet_access import chosen_redis, scripts_on
from cli.options import with_settings
from cli.serve.registry import find_serve
from cli.tables import print_table
from shared.errors import StartupError
from shared.redis import named_keys
from shared.redis.named_keys import KeyUsage, NamedKey, digest_of, new_secret, tenant_of
from shared.redis.scripts import Scripts
from shared.settings import ServerChoice

app = typer.Typer(
    no_args_is_help=True, help="Add, list and revoke named API keys, on a running server or fleet."
)

_MAX_NAME = 64

# These options have no variables, or a pod's LLAMARELAY_TOKENS_PER_MINUTE would become the key's own limit.
Name = Annotated[str, typer.Argument(metavar="NAME", help="Who or what has the key.")]
Admin = Annotated[
    bool | None, typer.Option("--admin/--no-admin", help="Let it see all keys' usage, and manage models.")
]
Models = Annotated[
    list[str] | None, typer.Option("--model", help="A model that it may use, or *. Repeatable.")
]
Limit = Annotated[int | None, typer.Option(min=0, max=10**12, help="In place of the pod's. 0 is no limit.")]
Quota = Annotated[
    float | None, typer.Option(min=0, max=1e9, help="In place of a share of the pod's. 0 is that share.")
]


@app.command()
@with_settings
def add(
    name: Name,
    settings: ServerChoice,
    replace: Annotated[bool, typer.Option("--replace", help="Give an existing name a new key.")] = False,
    admin: Admin = None,
    model: Models = None,
    requests_per_minute: Limit = None,
    tokens_per_minute: Limit = None,
    file_quota_mb: Quota = None,
) -> None:
    """Make a key, and print it as the last line. It cannot be shown again."""
    secret = new_secret()
    fields = _given(admin, model, requests_per_minute, tokens_per_minute, file_quota_mb)
    fields |= {"digest": digest_of(secret.encode()), "created": int(time.time())}
    asyncio.run(_store(settings, name, fields, must_exist=replace))
    print(f"The key of {name} follows. Only its hash is kept, so copy it now.", file=sys.stderr, flush=True)
    print(secret)


@app.command("set")
@with_settings
def change(
    name: Name,
    settings: ServerChoice,
    admin: Admin = None,
    model: Models = None,
    requests_per_minute: Limit = None,
    tokens_per_minute: Limit = None,
    file_quota_mb: Quota = None,
) -> None:
    """Change what a key may do."""
    fields = _given(admin, model, requests_per_minute, tokens_per_minute, file_quota_mb)
    asyncio.run(_store(settings, name, fields, must_exist=True))


@app.command("list")
@with_settings
def show(
    settings: ServerChoice, as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False
) -> None:
    """Show the keys, their limits and their usage."""
    keys = asyncio.run(_list(settings))
    if as_json:
        print(json.dumps([_as_json(usage) for usage in keys], indent=2))
    elif keys:
        figures = "REQUESTS/MIN TOKENS/MIN FILES-MB REQUESTS PROMPT-TOKENS COMPLETION-TOKENS LAST-USED"
        print_table("NAME ADMIN MODELS", figures, list(map(_row, keys)))
    else:
        print("There are no named keys. `llamarelay keys add NAME` makes one.")


@app.command()
@with_settings
def revoke(name: Name, settings: ServerChoice) -> None:
    """End a key. Its stored things stay until they expire, for a new key of the same name."""
    asyncio.run(_revoke(settings, name))


@contextlib.asynccontextmanager
async def _reach(choice: ServerChoice) -> AsyncIterator[Scripts]:
    if not (redis_url := chosen_redis(choice)):
        server = find_serve(choice)
        if not (redis_url := server.redis_url):
            raise StartupError(f"the `serve` at {server.url} can keep no keys, as it found no redis-server")
        if not server.asks_for_key:
            print(f"{server.url} also answers with no key, as it has no --require-key.", file=sys.stderr)
    async with scripts_on(redis_url) as scripts:
        yield scripts


async def _store(choice: ServerChoice, name: str, fields: dict[str, Any], *, must_exist: bool) -> None:
    _check_name(name)
    async with _reach(choice) as scripts:
        try:
            old = await named_keys.read_key(scripts, tenant=tenant_of(name))
        except ValidationError:
            raise StartupError(f"the key {name!r} was stored by a newer version") from None
        if old and not must_exist:
            raise StartupError(f"{name!r} has a key. --replace gives it a new one, and keeps all else")
        if must_exist and not old:
            raise _no_such_key(name)
        key = NamedKey.model_validate((old.model_dump() if old else {"name": name}) | fields)
        if not await named_keys.put_key(scripts, key, replaces=old):
            raise StartupError(f"the key {name!r} was changed meanwhile. Try again")


async def _list(choice: ServerChoice) -> list[KeyUsage]:
    async with _reach(choice) as scripts:
        return await named_keys.list_keys(scripts)


async def _revoke(choice: ServerChoice, name: str) -> None:
    _check_name(name)
    async with _reach(choice) as scripts:
        if not await named_keys.remove_key(scripts, name):
            raise _no_such_key(name)


def _check_name(name: str) -> None:
    if not (0 < len(name) <= _MAX_NAME and name.isprintable() and name == name.strip()):
        raise StartupError(
            f"a key's name is 1 to {_MAX_NAME} printable characters, with no space at its ends"
        )


def _no_such_key(name: str) -> StartupError:
    return StartupError(f"no key is named {name!r}. `llamarelay keys list` shows the names")


def _given(
    admin: bool | None,
    models: list[str] | None,
    requests: int | None,
    tokens: int | None,
    quota_mb: float | None,
) -> dict[str, Any]:
    values = {
        "admin": admin,
        "requests_per_minute": requests,
        "tokens_per_minute": tokens,
        "file_quota_mb": quota_mb,
    }
    fields: dict[str, Any] = {name: value for name, value in values.items() if value is not None}
    if models:
        fields["models"] = None if "*" in models else models
    return fields


def _as_json(usage: KeyUsage) -> dict[str, Any]:
    counts = {name: value for name, value in vars(usage).items() if name != "key"}
    return usage.key.model_dump(exclude={"version", "digest"}) | counts


def _row(usage: KeyUsage) -> list[object]:
    key = usage.key
    limits = [
        "-" if limit is None else limit or "none"
        for limit in (key.requests_per_minute, key.tokens_per_minute)
    ]
    quota = f"{key.file_quota_mb:g}" if key.file_quota_mb else "-"
    used_at = f"{datetime.fromtimestamp(usage.used_at, UTC):%Y-%m-%dT%H:%MZ}" if usage.used_at else "never"
    counts = [usage.requests, usage.prompt_tokens, usage.completion_tokens]
    return [
        key.name,
        "yes" if key.admin else "no",
        ",".join(key.models or ["*"]),
        *limits,
        quota,
        *counts,
        used_at,
    ]
