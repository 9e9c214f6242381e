"""The founding tests again, on a model that lies on two lent devices."""

import openai

from tests.e2e import test_founding as founding
from tests.worker.llama.lent import lend


async def test_the_founding_faults_stay_ended_over_two_devices(cluster, model_path, monkeypatch):
    devices = [lend(cluster, gpu_memory_mb=300) for _ in range(2)]
    monkeypatch.setenv("LLAMARELAY_RPC", ",".join(device.endpoint for device in devices))
    monkeypatch.setenv("LLAMARELAY_DEVICE", "RPC0,RPC1")  # And not this machine's GPU.
    monkeypatch.setenv("LLAMARELAY_THREADS", "1")
    await founding.test_structured_requests_that_wait_in_the_queue_come_back_whole(cluster, model_path)
    server = cluster.processes[-1]
    assert all(word in server.log for word in ("RPC0:", "RPC1:", "cpu_layers=0"))
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0) as client:
        founding.test_stream_false_gives_what_the_stream_gives(client)
        for tool_choice in ("auto", "required"):
            founding.test_tools_with_streaming_give_a_whole_call_or_plain_text(client, tool_choice)
    kept = list((cluster.folder / "weights").iterdir())
    assert kept and all(path.stat().st_mode & 0o777 == 0o400 for path in kept)
