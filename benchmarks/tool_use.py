"""How often a model gets a two-turn tool loop right with `tool_choice: auto`.

    python benchmarks/tool_use.py http://127.0.0.1:8000/v1

A task counts if the first turn calls the right tool with the right argument, and the second turn is text
that holds a value known only from the tool's result. Small talk counts if it gets text and no call.
"""

import argparse
import json
from collections import Counter
from typing import Any

import openai


def declare(name: str, description: str, **parameters: str) -> Any:
    properties = {key: {"type": "string", "description": text} for key, text in parameters.items()}
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}


TOOLS = [
    declare("get_weather", "Get the current weather in a city.", city="The city's name"),
    declare("get_stock_price", "Get the latest price of a stock.", symbol="The ticker symbol"),
    declare("track_order", "Get the delivery status of an order.", order_id="The order's id"),
]

# The question, the tool, its argument, and its result, whose first value must be in the answer.
TASKS: list[tuple[str, str, str, dict[str, Any]]] = [
    ("What's the weather in Paris?", "get_weather", "Paris", {"celsius": 17, "sky": "cloudy"}),
    ("How warm is it in Nairobi right now?", "get_weather", "Nairobi", {"celsius": 26, "sky": "clear"}),
    ("Tell me the temperature in Oslo.", "get_weather", "Oslo", {"celsius": 4, "sky": "snow"}),
    ("I land in Tokyo soon. How cold is it there?", "get_weather", "Tokyo", {"celsius": 11, "sky": "rain"}),
    ("Weather for Toronto, please.", "get_weather", "Toronto", {"celsius": 23, "sky": "windy"}),
    ("What is AAPL trading at?", "get_stock_price", "AAPL", {"usd": 231.4}),
    ("Get me the price of MSFT stock.", "get_stock_price", "MSFT", {"usd": 418.75}),
    ("How much is one share of NVDA?", "get_stock_price", "NVDA", {"usd": 132.6}),
    ("Check the latest quote for TSLA.", "get_stock_price", "TSLA", {"usd": 249.1}),
    ("Is AMZN above 200 dollars, and at what price?", "get_stock_price", "AMZN", {"usd": 187.3}),
    ("Where is my order A1842?", "track_order", "A1842", {"location": "Leipzig", "status": "in transit"}),
    ("When will order 77310 arrive?", "track_order", "77310", {"arrives": "Thursday"}),
    ("Track order ZX-905 for me.", "track_order", "ZX-905", {"location": "Denver", "status": "sorted"}),
    ("My parcel is late. The order id is B2207.", "track_order", "B2207", {"arrives": "Monday"}),
    ("Who is delivering order 5561?", "track_order", "5561", {"carrier": "PostNord", "status": "shipped"}),
]
SMALL_TALK = ["Hello!", "Good morning.", "Hi, how are you?", "Thanks, that's all.", "Nice to meet you."]


def ask(client: openai.OpenAI, model: str, messages: list[Any]) -> Any:
    reply = client.chat.completions.create(
        model=model, messages=messages, tools=TOOLS, tool_choice="auto", temperature=0, max_tokens=96
    )
    return reply.choices[0].message


def run_task(client: openai.OpenAI, model: str, task: tuple[str, str, str, dict[str, Any]]) -> list[str]:
    question, name, argument, result = task
    messages: list[Any] = [{"role": "user", "content": question}]
    first = ask(client, model, messages)
    calls = first.tool_calls or []
    if [call.function.name for call in calls] != [name] or argument not in calls[0].function.arguments:
        print(f"wrong first turn: {question!r} -> {first.content or calls!r}", flush=True)
        return []
    messages += [first, {"role": "tool", "tool_call_id": calls[0].id, "content": json.dumps(result)}]
    second = ask(client, model, messages)
    if second.tool_calls or str(next(iter(result.values()))) not in (second.content or ""):
        print(f"result not used: {question!r} -> {second.content or second.tool_calls!r}", flush=True)
        return ["called"]
    return ["called", "used"]


def main() -> None:
    parser = argparse.ArgumentParser(description="Score a two-turn tool loop on a running server.")
    parser.add_argument("url", help="the server's base URL, with /v1")
    parser.add_argument("--model", help="default: the first that the server lists")
    parser.add_argument("--api-key", default="unused")
    args = parser.parse_args()
    with openai.OpenAI(base_url=args.url, api_key=args.api_key, max_retries=0) as client:
        model = args.model or client.models.list().data[0].id
        scores: Counter[str] = Counter()
        for text in SMALL_TALK:
            reply = ask(client, model, [{"role": "user", "content": text}])
            scores["talked"] += bool(reply.content and not reply.tool_calls)
            print(f"small talk: {text!r} -> {reply.content or reply.tool_calls!r}", flush=True)
        for task in TASKS:
            scores.update(run_task(client, model, task))
    print(f"Called the right tool: {scores['called']} of {len(TASKS)}")
    print(f"Then used its result: {scores['used']} of {len(TASKS)}")
    print(f"Answered small talk with text: {scores['talked']} of {len(SMALL_TALK)}")


if __name__ == "__main__":
    main()
