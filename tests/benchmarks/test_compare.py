import json
import shlex
import sys
import threading
from contextlib import ExitStack
from xml.etree import ElementTree

import psutil
import pytest

from benchmarks.compare import main
from benchmarks.results import Run, Spread, best_peers, summarize
from benchmarks.workloads import WORKLOADS
from tests.benchmarks import scripted_server


@pytest.fixture
def serve():
    with ExitStack() as stack:

        def serve(fault=None):
            server = stack.enter_context(scripted_server.Server(fault=fault))
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            stack.callback(server.shutdown)
            return server, f"http://127.0.0.1:{server.server_port}"

        yield serve


@pytest.fixture
def compare(tmp_path):
    def compare(servers, *options):
        named = [word for pair in servers.items() for word in ("--server", *pair)]
        status = main([*named, "--out", str(tmp_path / "out"), "--rounds", "1", *options])
        return status, json.loads((tmp_path / "out.json").read_text())

    return compare


def test_servers_take_turns_and_get_the_same_requests(serve, compare, tmp_path):
    (ours, our_url), (peer, peer_url) = serve(), serve()
    status, record = compare({"ours": our_url, "<a|b>": peer_url}, "--rounds", "2", "--size", "0.1")
    assert status == 0
    assert [run["server"] for run in record["runs"]] == ["ours", "<a|b>"] * 4 + ["<a|b>", "ours"] * 4
    assert sorted(map(json.dumps, ours.bodies)) == sorted(map(json.dumps, peer.bodies))
    assert r"| extract | <a\|b> |" in (tmp_path / "out.md").read_text("utf-8")
    assert list(ElementTree.parse(tmp_path / "out.svg").getroot().itertext()).count("<a|b>") == 4


@pytest.mark.parametrize(
    ("fault", "workload", "cause"),
    [
        ("status", "solo", "HTTP 500"),
        ("error", "solo", "worker lost"),
        ("cut", "solo", "without [DONE]"),
        ("empty", "solo", "empty reply"),
        ("no usage", "solo", "reports 0 tokens"),
        ("truncated", "solo", "after 1 of 128 tokens"),
        ("truncated", "extract", "not whole"),
        ("schema", "extract", "breaks its schema"),
        ("few", "ingest", "31 vectors for 32 inputs"),
        ("long", "ingest", "not of length 1"),
        ("nan", "ingest", "not of length 1"),
        ("other", "ingest", "cosine of 0.00"),
        ("no usage", "ingest", "reports 0 tokens"),
    ],
)
def test_an_invalid_reply_counts_for_nothing_and_fails_the_run(serve, compare, fault, workload, cause):
    status, record = compare({"good": serve()[1], "bad": serve(fault)[1]}, "--workloads", workload)
    good, bad = record["runs"]
    assert (status, good["errors"], bad["figures"]["requests_per_s"]) == (1, [], 0)
    assert [cause in error for error in bad["errors"]] == [True] * WORKLOADS[workload].requests


def test_a_server_without_ignore_eos_is_reported_with_its_true_tokens(serve, compare, capsys):
    servers = {"ours": serve()[1], "early": serve("short")[1]}
    status, record = compare(servers, "--workloads", "solo,agents", "--only", "early", "solo")
    assert (status, [run["figures"]["reply_tokens"] for run in record["runs"]]) == (0, [128, 1, 24])
    assert "early ended 4 of its solo replies before the fixed length" in capsys.readouterr().out


def test_embeddings_are_measured_by_their_input_tokens(serve, compare, capsys):
    status, record = compare(
        {"ours": serve()[1], "peer": serve()[1]}, "--workloads", "query", "--size", "0.01"
    )
    figures, table = record["runs"][0]["figures"], capsys.readouterr().out
    assert status == 0 and figures["tokens_per_s"] == pytest.approx(50 * figures["requests_per_s"])
    assert "Reply, ms" in table and "First token" not in table


def test_a_command_is_started_measured_and_stopped(compare):
    before = psutil.Process().children()
    command = shlex.join([sys.executable, scripted_server.__file__, "{port}"])
    status, record = compare({"ours": command}, "--workloads", "solo")
    assert status == 0
    assert record["runs"][0]["figures"]["memory_mb"] > 1
    assert psutil.Process().children() == before


@pytest.mark.parametrize(("options", "starts"), [((), 2), (("--keep-running",), 1)])
def test_a_command_starts_for_each_round_unless_it_is_kept(compare, tmp_path, options, starts):
    before, log = psutil.Process().children(), tmp_path / "starts"
    server = shlex.join([sys.executable, scripted_server.__file__])
    command = shlex.join(["sh", "-c", f"echo >> {shlex.quote(str(log))}; exec {server} {{port}}"])
    status, record = compare({"ours": command}, "--workloads", "editing", "--rounds", "2", *options)
    assert (status, len(record["runs"]), len(log.read_text())) == (0, 2, starts)
    assert psutil.Process().children() == before


def test_a_command_that_fails_shows_its_output(tmp_path, capsys):
    assert main(["--server", "x", "sh -c 'echo no model' {port}", "--out", str(tmp_path / "out")]) == 2
    assert "output:\nno model" in capsys.readouterr().err


def test_ratios_are_paired_by_round_against_the_fastest_peer_that_did_all_the_work():
    rates = {"ours": [2, 9, 4], "slow": [1, 1, 1], "best": [1, 3, 4], "lazy": [9, 9, 9]}
    runs = [
        Run("solo", server, number, {"requests_per_s": rate, "first_token_ms": rate}, server == "lazy", [])
        for server, values in rates.items()
        for number, rate in enumerate(values)
    ]
    (best,) = best_peers(summarize(runs, "ours"))
    assert (best.server, best.subject_ratio) == ("best", Spread(2, 1, 3))
    assert best.subject_first_token_delay_ms == Spread(1, 0, 6)


def test_the_agents_prompt_is_shared_within_a_round_and_cold_in_the_next():
    (first,), (second,) = (
        {body["messages"][0]["content"] for body in WORKLOADS["agents"].bodies(seed, 1)} for seed in "12"
    )
    assert first[:4] != second[:4]
