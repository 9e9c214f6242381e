"""What the engine's shortcuts do on a real model, with no HTTP or Redis.

python -m benchmarks.shortcuts jump MODEL     # field accuracy with jump-forward on and off
python -m benchmarks.shortcuts draft MODEL    # the speed of edits and quotes with drafting on and off
python -m benchmarks.shortcuts pause MODEL    # how long a long prompt holds up a running stream
"""

import argparse
import contextlib
import json
import random
import time
from unittest import mock

from api.dialects.common.render.fold import fold
from shared.settings import WorkerSettings
from tests.support.engine import Bench, job_of
from worker.engine.drafting.drafter import Drafter
from worker.loading.load import load
from worker.models import fetch

FIELDS = {
    "item": {"enum": ["lamp", "chair", "radio", "jacket"]},
    "colour": {"enum": ["red", "green", "black"]},
    "quantity": {"type": "integer", "minimum": 1, "maximum": 20},
    "price": {"type": "integer", "minimum": 1, "maximum": 99},
    "paid": {"type": "boolean"},
}
CODE = """def total_price(items, tax):
    total = 0
    for item in items:
        if item.in_stock:
            total += item.price * item.count
    if total > 100:
        total *= 0.9
    return round(total * (1 + tax), 2)
"""
LETTER = (
    "Dear team, the meeting on Tuesday has moved to the large room on the second floor. Please bring the "
    "figures for last quarter, and tell me by noon if you cannot come. We will order lunch for everyone who "
    "stays, and we should be done before three."
)
COPYING = {
    "edit": (f"Rename the function to order_sum. Reply with the code only.\n\n{CODE}", ""),
    "edit with a prediction": (
        f"Rename the function to order_sum. Reply with the code only.\n\n{CODE}",
        CODE,
    ),
    "rewrite": (f"Change Tuesday to Friday in this letter, and keep the rest as it is:\n\n{LETTER}", ""),
    "quote": (f"{LETTER}\n\nRepeat the text above word for word.", ""),
}


def jump(bench: Bench) -> None:
    rng, records = random.Random(0), []
    for _ in range(20):
        record = {name: rng.choice(FIELDS[name]["enum"]) for name in ("item", "colour")}
        records.append(
            record | {"quantity": rng.randint(2, 20), "price": rng.randint(1, 99), "paid": rng.random() < 0.5}
        )
    notes = [
        "Order: {quantity} {colour} {item}s at ${price} each, ".format(**record)
        + ("paid." if record["paid"] else "not paid yet.")
        for record in records
    ]
    schema = {"type": "object", "properties": FIELDS, "required": list(FIELDS)}
    for label, logprobs in (("on", None), ("off", 0)):  # Asking for logprobs turns it off.
        options = {"chat": {"answer_schema": schema}, "temperature": 0, "logprobs": logprobs, "tenant": label}
        began = time.perf_counter()
        answers = [
            json.loads(fold(log).choices[0].text) for log in bench.run(*(job_of(n, **options) for n in notes))
        ]
        right = sum(
            answer[name] == record[name]
            for answer, record in zip(answers, records, strict=True)
            for name in FIELDS
        )
        print(f"{label}: {right} of {len(records) * len(FIELDS)} fields, {time.perf_counter() - began:.0f} s")


def draft(bench: Bench) -> None:
    for name, (prompt, prediction) in COPYING.items():
        bench.run(job_of(prompt, max_tokens=1))  # So that neither run pays for the prompt.
        job = job_of(prompt, chat={"prediction": prediction}, temperature=0, max_tokens=120)
        runs = []
        for switch in (mock.patch.object(Drafter, "propose", return_value={}), contextlib.nullcontext()):
            with switch:
                began = time.perf_counter()
                answer = fold(*bench.run(job))
                runs.append((answer.usage.completion_tokens / (time.perf_counter() - began), answer.choices))
        (off, plain), (on, drafted) = runs
        same = "the same" if plain == drafted else "another"
        print(f"{name}: {off:.1f} tokens/s off, {on:.1f} on, {on / off:.2f}x, {same} answer")


def pause(bench: Bench) -> None:
    backend, steps = bench.model.backend, []
    decode = backend.decode

    def timed(spans):
        began = time.perf_counter()
        rows = decode(spans)
        steps.append((len(spans), time.perf_counter() - began))
        return rows

    bench.run(job_of("Count.", max_tokens=1))
    with mock.patch.object(backend, "decode", timed):
        bench.run(job_of("Count.", max_tokens=60, ignore_eos=True), job_of("word " * 2000, max_tokens=1))
    beside = [seconds for sequences, seconds in steps if sequences == 2]
    print(
        f"a 2,000-token prompt took {sum(beside):.1f} s, and held a stream up for at most {max(beside):.2f} s"
    )


def main() -> None:
    checks = {check.__name__: check for check in (jump, draft, pause)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("check", choices=checks)
    parser.add_argument("model")
    options = parser.parse_args()
    with load(fetch(options.model), WorkerSettings(context=4096, kv_tokens=4096)) as model:
        checks[options.check](Bench(model))


if __name__ == "__main__":
    main()
