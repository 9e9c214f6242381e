"""The workloads. A seed fixes every request, so that all servers get the same ones."""

import base64
import io
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from PIL import Image, ImageDraw, ImageFont

Body = dict[str, Any]

# All stated, because each server has defaults of its own.
SAMPLING = {
    "temperature": 0.7,
    "top_k": 40,
    "top_p": 0.95,
    "min_p": 0.05,
    "presence_penalty": 0,
    "frequency_penalty": 0,
}
TICKET = {
    "category": {"type": "string", "enum": ["billing", "delivery", "damage", "account", "other"]},
    "priority": {"type": "string", "enum": ["low", "medium", "high"]},
    "sentiment": {"type": "string", "enum": ["positive", "neutral", "negative"]},
    "wants_refund": {"type": "boolean"},
    "repeat_customer": {"type": "boolean"},
    "quantity": {"type": "integer", "minimum": 1, "maximum": 20},
    "days_waiting": {"type": "integer", "minimum": 0, "maximum": 90},
}

_PEOPLE = ("baker", "pilot", "nurse", "farmer", "teacher", "sailor", "painter", "miner", "doctor", "tailor")
_PLACES = ("harbor", "desert", "library", "forest", "market", "island", "factory", "village", "museum")
_THINGS = ("lamp", "clock", "camera", "bicycle", "radio", "chair", "printer", "jacket", "mirror", "guitar")
_FORMS = ("Write a long story", "Tell a detailed tale", "Compose a long essay", "Draft a full report")
_TROUBLES = ("arrived broken", "never arrived", "was billed twice", "is the wrong color", "stopped working")
_ACTIONS = ("offer a refund", "send a spare", "call the depot", "ask for a photo", "open a ticket")
_WISHES = ("I want my money back.", "Please send another.", "No hurry, thank you.", "This is urgent!")
_PROGRAMS = (
    "a binary search tree class with insert, search and delete",
    "a singly linked list class with append, remove and reverse",
    "merge sort with a separate merge function",
    "an LRU cache class with get, put and remove",
    "a graph class with breadth-first and depth-first search",
    "a bank account class with deposit, withdraw and transfer",
    "a min-heap class with push, pop and peek",
    "a trie class with insert, search and starts_with",
    "a matrix class with addition, multiplication and transposition",
    "Dijkstra's algorithm that also returns the paths",
)
_FUNCTIONS = (
    """def total_price(stock, tax):
    total = 0
    for {thing} in stock:
        if {thing}.is_sold:
            total += {thing}.price
    if total > {n}:
        total *= 0.9
    return round(total * (1 + tax), 2)
""",
    """def load_orders(path):
    with open(path, encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    if len(rows) > {n}:
        raise ValueError("too many orders for the {place}")
    return [{thing} for {thing} in rows if {thing}["paid"]]
""",
    """def send_report(client, {thing}):
    for attempt in range({n}):
        try:
            return client.post("/{place}/reports", json={thing})
        except TimeoutError:
            time.sleep(2**attempt)
    logger.error("the report could not be sent")
""",
    """def group_by_owner(stock):
    groups = collections.defaultdict(list)
    for {thing} in stock:
        groups[{thing}.owner].append({thing})
    largest = sorted(groups.values(), key=len, reverse=True)
    return largest[:{n}]
""",
    """def is_overdue({thing}, today=None):
    today = today or datetime.date.today()
    if {thing}.returned_on is not None:
        return False
    # The {place} lends for a fixed number of days.
    return (today - {thing}.lent_on).days > {n}
""",
)
_GREEDY = {"temperature": 0}
_RULES, _SYSTEM_RULES, _DOCUMENT_RULES = 45, 62, 37  # About 1,100, 1,500 and 900 tokens for SmolLM2.
_PASSAGES = 32
_DOCUMENTS = 100


@dataclass(frozen=True)
class Workload:
    name: str
    clients: int
    requests: int
    make: Callable[[random.Random, int, float], list[Body]]
    embeds: bool = False
    reranks: bool = False
    """It `embeds` too: nothing is generated."""
    converses: bool = False
    """Each client has requests of its own, which are the turns of one conversation."""
    unmeasured: int = 0
    """So many requests come first, and only fill the cache."""

    def bodies(self, seed: str, size: float) -> list[Body]:
        """`size` scales the number of requests, down to one a client, and every length that is fixed."""
        rng = random.Random(f"{self.name} {seed}")
        count = self.requests if self.converses else max(self.clients, round(self.requests * size))
        bodies = self.make(rng, count, size)
        return bodies if self.embeds else [SAMPLING | b | {"seed": rng.randrange(2**31)} for b in bodies]

    def warm_up(self) -> list[Body]:
        """Pays for what a server sets up on first use, and leaves nothing cached that a workload asks."""
        question = "Is water wet?"
        if self.reranks:
            return [{"query": question, "documents": ["It is.", question * 50]}]
        if self.embeds:
            return [_embed([question]), _embed([question * 50] * 4)]
        return [
            SAMPLING | {"messages": [_user(question)], "max_tokens": 8, "ignore_eos": True},
            SAMPLING | {"messages": [_user(question)], **_schema({"wet": {"type": "boolean"}})},
        ]


def _stories(tokens: int) -> Callable[[random.Random, int, float], list[Body]]:
    def make(rng: random.Random, count: int, size: float) -> list[Body]:
        prompts = _distinct(
            count,
            lambda: (
                f"{rng.choice(_FORMS)} about a {rng.choice(_PEOPLE)} who finds a {rng.choice(_THINGS)} "
                f"in the {rng.choice(_PLACES)} in {rng.randrange(1800, 2100)}."
            ),
        )
        return [{"messages": [_user(prompt)], **_exactly(tokens, size)} for prompt in prompts]

    return make


def _agents(rng: random.Random, count: int, size: float) -> list[Body]:
    system = _document(rng, _RULES * size)
    questions = _distinct(count, lambda: f"{_complaint(rng)} Explain each step that you will take.")
    return [{"messages": [system, _user(question)], **_exactly(24, size)} for question in questions]


def _conversations(clients: int) -> Callable[[random.Random, int, float], list[Body]]:
    """Every turn sends the earlier answers back changed, as a template that drops reasoning does."""

    def make(rng: random.Random, count: int, size: float) -> list[Body]:
        histories = [[_document(rng, _SYSTEM_RULES * size)]] * clients
        bodies = []
        for index in range(count):
            messages = [*histories[index % clients], _user(words(rng, 80 * size))]
            bodies.append({"messages": messages, **_exactly(16, size)})
            histories[index % clients] = [*messages, {"role": "assistant", "content": words(rng, 12 * size)}]
        return bodies

    return make


def _returning(rng: random.Random, count: int, size: float) -> list[Body]:
    """All readers ask a first question, and then each asks another about the same document."""
    documents = [_document(rng, _DOCUMENT_RULES * size) for _ in range(count // 2)]
    return [{"messages": [each, _user(words(rng, 30 * size))], **_exactly(8, size)} for each in documents * 2]


def _extract(rng: random.Random, count: int, size: float) -> list[Body]:
    notes = _distinct(
        count, lambda: f"{_complaint(rng)} I bought {rng.randint(1, 20)}. {rng.choice(_WISHES)}"
    )
    return [{"messages": [_user(f"File this ticket as JSON: {note}")], **_schema(TICKET)} for note in notes]


def _edits(rng: random.Random, count: int, size: float) -> list[Body]:
    """A file comes back with a variable renamed in one function. The limit is a little short of its end."""
    bodies = []
    for _ in range(count):
        functions = rng.sample(_FUNCTIONS, min(max(1, round(4 * size)), len(_FUNCTIONS)))
        new, *things = rng.sample(_THINGS, 1 + len(functions))
        file = "\n\n".join(
            function.format(thing=thing, place=rng.choice(_PLACES), n=rng.randint(2, 99))
            for function, thing in zip(functions, things, strict=True)
        )
        old = rng.choice(things)
        ask = f"Rewrite this file with every `{old}` replaced by `{new}`. Reply with the whole file only."
        message = _user(f"```python\n{file}```\n\n{ask}")  # A small model overlooks an order above the file.
        bodies.append({"messages": [message], **_GREEDY, **_exactly(len(file) // 4, 1)})
    return bodies


def _programs(rng: random.Random, count: int, size: float) -> list[Body]:
    asks = [f"Write {each} in Python. Reply with the code only." for each in rng.choices(_PROGRAMS, k=count)]
    return [{"messages": [_user(ask)], **_GREEDY, **_exactly(128, size)} for ask in asks]


def _prose(rng: random.Random, count: int, size: float) -> list[Body]:
    return [body | _GREEDY for body in _stories(128)(rng, count, size)]


def _queries(rng: random.Random, count: int, size: float) -> list[Body]:
    return [_embed([_complaint(rng)]) for _ in range(count)]


def _passages(rng: random.Random, count: int, size: float) -> list[Body]:
    """Of 2 to 9 sentences, which is up to about 230 tokens, as a splitter makes them."""

    def passage() -> str:
        return " ".join(_rule(rng) for _ in range(rng.randint(2, 9)))

    return [_embed([passage() for _ in range(max(1, round(_PASSAGES * size)))]) for _ in range(count)]


def _candidates(rng: random.Random, count: int, size: float) -> list[Body]:
    """What a first search found for each query: passages of 1 to 4 sentences, or about 60 tokens."""

    def documents() -> list[str]:
        lengths = rng.choices(range(1, 5), k=max(2, round(_DOCUMENTS * size)))
        return [" ".join(_rule(rng) for _ in range(length)) for length in lengths]

    return [{"query": _complaint(rng), "documents": documents()} for _ in range(count)]


def _signs(rng: random.Random, count: int, size: float) -> list[Body]:
    """Each is a JPEG with another number, so no server can have it cached."""
    bodies = []
    for number in _distinct(count, lambda: str(rng.randrange(10**5))):
        image, file = Image.new("RGB", (1024, 768), "white"), io.BytesIO()
        ImageDraw.Draw(image).text((512, 384), number, "black", ImageFont.load_default(256), anchor="mm")
        image.save(file, "JPEG")
        url = f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
        parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "Read this."}]
        bodies.append({"messages": [{"role": "user", "content": parts}], **_exactly(4, 1)})
    return bodies


def _embed(texts: list[str]) -> Body:
    return {"input": texts, "encoding_format": "base64"}  # As the official SDKs ask.


def _rule(rng: random.Random) -> str:
    return (
        f"If the {rng.choice(_THINGS)} of a {rng.choice(_PEOPLE)} from the {rng.choice(_PLACES)} "
        f"{rng.choice(_TROUBLES)}, first {rng.choice(_ACTIONS)} and then {rng.choice(_ACTIONS)}."
    )


def _document(rng: random.Random, rules: float) -> Body:
    """The number comes first, so that no earlier round has left a prefix of it in a cache."""
    text = "\n".join(_rule(rng) for _ in range(max(1, round(rules))))
    return {"role": "system", "content": f"{rng.randrange(10**8)} is your shop's number. Its rules:\n{text}"}


def words(rng: random.Random, count: float) -> str:
    return " ".join(rng.choices(_PEOPLE + _PLACES + _THINGS, k=max(1, round(count))))


def _complaint(rng: random.Random) -> str:
    return f"My {rng.choice(_THINGS)} from {rng.randint(2, 90)} days ago {rng.choice(_TROUBLES)}."


def _distinct(count: int, draw: Callable[[], str]) -> list[str]:
    texts: dict[str, None] = {}
    while len(texts) < count:
        texts[draw()] = None
    return list(texts)


def _user(text: str) -> Body:
    return {"role": "user", "content": text}


def _exactly(tokens: int, size: float) -> Body:
    return {"max_tokens": max(2, round(tokens * size)), "ignore_eos": True}


def _schema(fields: Body) -> Body:
    schema = {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
    json_schema = {"name": "record", "strict": True, "schema": schema}
    return {"max_tokens": 400, "response_format": {"type": "json_schema", "json_schema": json_schema}}


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("solo", clients=1, requests=4, make=_stories(128)),
        Workload("crowd", clients=16, requests=32, make=_stories(64)),
        Workload("agents", clients=16, requests=16, make=_agents),
        Workload("extract", clients=8, requests=16, make=_extract),
        Workload("agent", clients=1, requests=6, make=_conversations(1), converses=True),
        Workload("team", clients=6, requests=18, make=_conversations(6), converses=True),
        Workload("returning", clients=1, requests=16, make=_returning, converses=True, unmeasured=8),
        Workload("editing", clients=1, requests=1, make=_edits),
        Workload("code", clients=1, requests=1, make=_programs),
        Workload("prose", clients=1, requests=1, make=_prose),
        Workload("query", clients=1, requests=200, make=_queries, embeds=True),
        Workload("search", clients=16, requests=400, make=_queries, embeds=True),
        Workload("ingest", clients=2, requests=4, make=_passages, embeds=True),
        Workload("rerank", clients=1, requests=2, make=_candidates, embeds=True, reranks=True),
        Workload("picture", clients=1, requests=2, make=_signs),
    )
}
