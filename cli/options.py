"""Makes a command's options from its settings class, so that flags, variables and help cannot drift apart."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, get_origin, get_type_hints

import typer
from pydantic import ValidationError
from pydantic.fields import FieldInfo
from pydantic_settings import BaseSettings

from shared.errors import StartupError
from shared.settings import ENV_PREFIX


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def variable(name: str) -> str:
    return ENV_PREFIX + name.upper()


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's `settings` parameter by one option for each field of its type."""
    settings_type: type[BaseSettings] = get_type_hints(command)["settings"]
    fields = settings_type.model_fields

    def wrapper(**values: Any) -> None:
        given = {name: value for name in fields if (value := values.pop(name)) not in (None, [])}
        try:
            settings = settings_type(**given)
        except ValidationError as error:
            first = error.errors()[0]
            name = str(first["loc"][0])
            raise StartupError(f"{flag(name) if name in given else variable(name)}: {first['msg']}") from None
        command(settings=settings, **values)

    own = [p for p in inspect.signature(command).parameters.values() if p.name != "settings"]
    parameters = own + [_option(name, field) for name, field in fields.items()]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    wrapper.settings_type = settings_type  # type: ignore[attr-defined]
    wrapper.__name__, wrapper.__doc__ = command.__name__, command.__doc__
    return wrapper


def _option(name: str, field: FieldInfo) -> inspect.Parameter:
    """Values stay strings, for pydantic to check the same way as a variable's."""
    kind: Any = list[str] | None if get_origin(field.annotation) is list else str | None
    if field.annotation is bool:
        kind = bool | None
    default = "" if field.default in (None, []) or field.annotation is bool else f" Default: {field.default}."
    metavar = None if field.annotation is bool else name.rpartition("_")[2].upper()
    option = typer.Option(
        flag(name), help=f"{field.description}{default}", metavar=metavar, show_default=False
    )
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, option]
    )


def as_environment(settings: BaseSettings, names: set[str]) -> dict[str, str]:
    """Settings as variables for a child process. Arguments would show a Redis password to other users."""
    # A default stays unset, since the memory plan may change only what the operator has not set.
    values = settings.model_dump(mode="json", include=names, exclude_none=True, exclude_unset=True)
    return {
        variable(name): ",".join(map(str, value)) if isinstance(value, list) else str(value)
        for name, value in values.items()
    }
