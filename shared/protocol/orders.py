"""A pod's order to the libraries of a fleet, and their answers."""

from typing import Literal

from pydantic import BaseModel, Field


class Order(BaseModel):
    id: str = Field(pattern=r"^[0-9a-f]{32}$")
    action: Literal["pull", "delete"]
    model: str


class Progress(BaseModel):
    worker: str = ""
    version: str = ""
    """The repo's commit, once that is known."""
    total: int = 0
    completed: int = 0
    is_done: bool = False
    was_found: bool = True
    error: str = ""
