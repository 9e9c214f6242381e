"""Plain tables for the terminal."""

from rich.console import Console
from rich.table import Column, Table


def print_table(names: str, figures: str, rows: list[list[object]]) -> None:
    """The columns of `names` are set to the left, and those of `figures` to the right."""
    columns = [*map(Column, names.split()), *(Column(name, justify="right") for name in figures.split())]
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(str, row))
    # Names are plain text, and are never cut to fit.
    Console(markup=False, emoji=False, highlight=False, width=10_000).print(table)
