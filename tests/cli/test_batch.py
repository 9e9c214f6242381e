import json
import signal

import httpx
import pytest

from tests.support.batches import jsonl, line, sayings, text_of
from tests.support.chat import SCRIPTED, ask
from tests.support.embedder import EMBEDDINGS, embed
from tests.support.processes import free_port


@pytest.fixture
def pod(cluster):
    cluster.redis()
    return cluster.api(api_key="key", declare_model=SCRIPTED)


def start(cluster, url, *words):
    env = {"LLAMARELAY_URL": url, "LLAMARELAY_API_KEY": "key"}
    return cluster.llamarelay("batch", *words, env=env)


def listed(pod, what):
    return httpx.get(f"{pod.url}/v1/{what}", headers={"x-api-key": "key"}).json()["data"]


def test_it_picks_its_batch_up_again_and_saves_every_line_in_order(cluster, pod, tmp_path):
    source, target = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    lines = [*sayings(40), line("bad", ask(n=0)), line("last", ask("say end"))]
    source.write_bytes(jsonl(lines).decode().encode("utf-16"))
    run = start(cluster, f"{pod.url}/v1/", source, "-o", target).wait_for("Submitted batch_")
    run.signal(signal.SIGINT)
    assert run.popen.wait(30) == 130 and "run the same command" in run.log and not target.exists()

    run.start()
    run.wait_for("Picked up batch_")
    pod.kill()
    pod.start()
    cluster.worker()
    assert run.popen.wait(60) == 1 and "41 answered, 1 with an error" in run.log and "42/42" in run.log
    assert f"{source}:41: n: " in run.log
    saved = [json.loads(text) for text in target.read_text().splitlines()]
    assert [result["custom_id"] for result in saved] == [request["custom_id"] for request in lines]
    assert (text_of(saved[-1]), saved[-2]["response"]["status_code"]) == ("end", 400)
    assert (len(listed(pod, "batches")), listed(pod, "files")) == (1, [])


def test_it_takes_the_endpoint_from_the_file_and_names_bad_lines(cluster, pod, tmp_path):
    cluster.worker(embeds=True)
    source, target = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    good = jsonl([line("a", embed("a"), EMBEDDINGS)])
    source.write_bytes(b"oops\n" + good * 2)
    run = start(cluster, pod.url, source, "-o", target)
    assert run.popen.wait(60) == 1 and not target.exists()
    assert f"{source}:1: The line is not valid JSON" in run.log
    assert f"{source}:3: custom_id: 'a' is already used on line 2" in run.log

    source.write_bytes(good)
    for _ in range(2):  # Results that have been saved are not picked up again.
        run.start()
        assert run.popen.wait(60) == 0 and "Submitted" in run.log
        assert json.loads(target.read_text())["response"]["body"]["data"][0]["object"] == "embedding"


@pytest.mark.parametrize(
    ("source", "target", "words"),
    [
        ("absent", "out", "is not a file"),
        ("in", "in", "not the input"),
        ("in", "absent/out", "cannot write --output"),
        ("in", "out", "cannot reach the server"),
    ],
)
def test_what_stops_it_at_the_start_is_one_line(cluster, tmp_path, source, target, words):
    (tmp_path / "in").write_text("{}")
    run = start(cluster, f"http://127.0.0.1:{free_port()}", tmp_path / source, "-o", tmp_path / target)
    assert run.popen.wait(60) == 1 and words in run.log and run.log.count("\n") == 1
    assert (tmp_path / "in").read_text() == "{}"
