"""SmolVLM, served by name. At its smallest size a picture still takes seconds of CPU, so there are few."""

import re
import shutil
import subprocess
import sys

import httpx
import pytest

from tests.support.batches import ok
from tests.support.chat import PATH, midway, whole
from tests.support.needs import SEEING_MODEL, need_redis
from tests.support.processes import ROOT, ForkingCluster
from tests.support.seeing import asks, said, sign

NUMBERS = ("4821", "736", "95")
QUESTION = "What number is written in this picture?"


@pytest.fixture(scope="module")
def seeing(seeing_model_path, tmp_path_factory):
    with ForkingCluster(tmp_path_factory.mktemp("serve")) as cluster:
        options = {"redis_url": cluster.redis().url} if shutil.which("redis-server") else {}
        yield cluster.serve(SEEING_MODEL, image_tokens=128, **options)


@pytest.fixture
async def http(seeing):
    async with httpx.AsyncClient(base_url=seeing.url, timeout=100) as client:
        yield client


@pytest.mark.parametrize("number", NUMBERS)
async def test_it_reads_a_number_in_each_dialect(http, number):
    for path, body in asks(SEEING_MODEL, [sign(number)], QUESTION, 20).items():
        assert number in said(ok(await http.post(path, json=body))), path


async def test_a_follow_up_is_over_90_percent_cached(http):
    body = asks(SEEING_MODEL, [sign(NUMBERS[0])], QUESTION, 20)[PATH]
    first = await whole(http, body)
    assert first.choices[0].finish == "stop"
    body["messages"] += [{"role": "assistant", "content": first.text}, {"role": "user", "content": "Sure?"}]
    second = await whole(http, body)
    assert second.cached_tokens > 0.9 * second.tokens[0]


def test_the_example_in_the_docs_runs(seeing, tmp_path):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/pictures.md").read_text(), re.DOTALL)
    sign(NUMBERS[0]).save(tmp_path / "sign.png")
    program = example.replace("http://127.0.0.1:8000", seeing.url)
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, cwd=tmp_path)
    assert NUMBERS[0] in result.stdout, result


async def test_an_answer_about_a_picture_survives_its_workers_death(seeing, http):
    need_redis()  # Without it the worker is no process of its own.
    body = asks(SEEING_MODEL, [sign(NUMBERS[1])], QUESTION, 200)[PATH]
    # The number comes last, so it is the second worker that has to read it.
    lead = "I have looked at it with care. " * 8 + "The number written in this picture is "
    task, answer = await midway(http, body | {"guided_regex": lead + "[0-9]+[.]", "logprobs": True}, chunks=3)
    seeing.child("worker").kill()
    assert len(answer.text) < len(lead) / 2
    await task
    assert answer.text == f"{lead}{NUMBERS[1]}." and len(set(answer.workers)) == 2
