"""How each family of models writes a reply. One row drives grammar, parser and history fixes.

Fields named `*_pattern` are regular expressions that Python and llguidance both read. They widen the
literal field of the same name, which stays the form that is written into prompts.
"""

from dataclasses import dataclass
from typing import Literal

NAME = "@NAME@"
ID = "@ID@"
"""An id that the model makes up. Clients get ours."""
INDEX = "@INDEX@"
SPACE = r"[ \t\n]{0,40}"


@dataclass(frozen=True)
class Tags:
    """Arguments as `key_open KEY key_close VALUE value_close`, with strings unquoted and unescaped."""

    key_open: str
    key_close: str
    value_close: str
    separator: str = ""
    empty: str = ""
    """What may stand in place of no arguments."""
    typed: tuple[tuple[str, str], ...] = ()
    """If a tag says the value's type: the `key_close` for each JSON type other than string."""
    wrap: tuple[str, str] | None = None
    """What may enclose a string, as CDATA does."""
    python: bool = False
    """Lists and objects are written as Python prints them."""
    json_strings: bool = False
    """Strings are JSON too."""

    def always_wrapped(self) -> "Tags":
        if not self.wrap:
            return self
        return Tags(self.key_open, self.key_close + self.wrap[0], self.wrap[1] + self.value_close)


@dataclass(frozen=True)
class Quotes:
    """Arguments as JSON with bare, sorted keys, and unescaped strings between two `quote` delimiters."""

    quote: str


@dataclass(frozen=True)
class Keywords:
    """Arguments as in a Python call, brackets included. `quote` is the one that the template prefers."""

    quote: str


@dataclass(frozen=True)
class Elements:
    """Arguments as `<KEY>VALUE</KEY>`, nested for objects, and with an `item` element for each in a list."""

    open: str
    """What begins a tag, up to and with the `<`."""
    item: str

    @property
    def close(self) -> str:
        return self.open + "/"


Arguments = Tags | Elements | Quotes | Keywords | None
"""None is JSON."""


@dataclass(frozen=True)
class Calls:
    """A reply's calls are `open CALL (between CALL)* close`, and a CALL is `head ARGUMENTS tail`."""

    trigger: str
    """The delimiter that ends free text."""
    head: str
    tail: str = ""
    open: str = ""
    between: str | None = ""
    """None where a turn holds one call."""
    close: str = ""
    arguments: Arguments = None
    first_index: int = 0
    open_pattern: str = ""
    head_pattern: str = ""
    tail_pattern: str = ""
    bare: bool = False
    """A head at the start of the answer opens a call without the trigger."""
    any_spacing: bool = False
    """The model was trained on JSON in several layouts, so none is forced on it."""
    may_be_empty: bool = False
    """`open close` is how the model says that it needs no tool."""


@dataclass(frozen=True)
class Thinking:
    open: str
    close: str
    key: str | None = "reasoning_content"
    """Where the template looks for earlier reasoning. None puts it into the content."""


@dataclass(frozen=True)
class Channels:
    """Every section of a reply, the answer too, begins with `start` and a header."""

    start: str
    """The prompt has it for the first section."""
    answer: str
    answer_pattern: str
    preamble: str = ""
    """The header of text that announces a call."""
    end: str = ""
    """What ends such text."""


@dataclass(frozen=True)
class Closing:
    """What follows an answer's text, where that is more than an end token or the calls as they are."""

    delimiter: str
    """Both of the others begin with it."""
    end: str | None
    """What comes before the end token."""
    calls_open: str | None
    """What stands for the calls' `open` after text."""


@dataclass(frozen=True)
class Family:
    name: str
    signs: tuple[str, ...]
    """A template that holds all of these is tried with this row first."""
    calls: Calls
    delimiters: tuple[str, ...]
    """The strings that frame calls and channels. `thinking` adds its own. Free text never holds one."""
    thinking: Thinking | None = None
    channels: Channels | None = None
    closing: Closing | None = None
    ends: tuple[str, ...] = ()
    """End tokens that a model file may fail to list."""
    tools_prompt: Literal["template", "listed", "plain", "smollm2"] = "template"
    """Who describes the tools and writes earlier calls: the template, or one of our prompts.

    With "listed" we describe the tools, and the template writes calls and results.
    """
    alternates: bool = False
    """The template wants user and assistant to take turns."""
    user_first: bool = False
    text_apart: bool = False
    """The template drops or misplaces text beside a call."""
    system_in_user: bool = False
    """The template keeps a system message only while a user's is the last."""
    ids: Literal["given", "short", "named"] = "given"
    """The call ids that the template takes: any, nine letters and digits, or `functions.NAME:INDEX`."""
    string_arguments: bool = False
    """The template wants arguments as JSON text."""
    null_content: bool = False
    """The template shows calls only if their message's content is null."""
    efforts: tuple[str, ...] = ("low", "medium", "high")
    """The levels of `reasoning_effort` to pass on. At others the template fails, or changes its syntax."""
    sketches_tools: bool = False
    """The template shows only the simplest schemas in full."""
    repairs: tuple[tuple[str, str], ...] = ()
    """Replacements in the rendered prompt. Users' text is escaped, so they cannot match it."""
