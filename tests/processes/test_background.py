import asyncio

from tests.support.chat import until
from tests.support.dialects import RESPONSES, add_up_response, events_in, first_events, respond, text_of

LONG = respond(max_output_tokens=200, ignore_eos=True)


async def test_a_background_response_outlives_its_client_its_pod_and_its_worker(cluster, connect):
    cluster.redis()
    worker = cluster.worker(step_s=0.05)
    doomed, survivor = cluster.api(), connect(cluster.api())
    seen = await first_events(
        connect(doomed), "POST", RESPONSES, 9, json=LONG | {"background": True, "stream": True}
    )
    path = f"{RESPONSES}/{seen[0]['response']['id']}"
    doomed.kill()
    cluster.command("DEL", *cluster.command("KEYS", "*:pod:*"))  # As when its time to live is over.
    resumed = asyncio.create_task(survivor.get(path, params={"stream": True, "starting_after": 8}))

    async def has_gone_on():
        return len(text_of((await survivor.get(path)).json())) > 30

    await until(has_gone_on)
    worker.kill()
    cluster.worker(step_s=0)
    response = add_up_response(seen + events_in((await resumed).text))
    assert response == (await survivor.get(path)).json()
    assert text_of(response) == text_of((await survivor.post(RESPONSES, json=LONG)).json())

    await until(lambda: not cluster.command("KEYS", "*:detached"))
    assert -1 not in [cluster.command("TTL", key) for key in cluster.command("KEYS", "*")]


async def test_a_pod_that_shuts_down_ends_its_stream_but_not_the_response(cluster, connect):
    cluster.redis()
    cluster.worker(step_s=0.05)
    leaving, staying = cluster.api(grace=0), connect(cluster.api())
    body = LONG | {"background": True, "stream": True, "max_output_tokens": 4000}
    async with connect(leaving).stream("POST", RESPONSES, json=body) as stream:
        leaving.popen.terminate()
        *seen, error = events_in((await stream.aread()).decode())
    assert (error["code"], error["sequence_number"]) == ("shutting_down", seen[-1]["sequence_number"])
    path = f"{RESPONSES}/{seen[0]['response']['id']}"
    resume = {"stream": True, "starting_after": error["sequence_number"]}
    assert (await first_events(staying, "GET", path, 1, params=resume))[0]["sequence_number"] == len(seen)
    assert (await staying.post(f"{path}/cancel")).json()["status"] == "cancelled"
    assert (await staying.delete(path)).json()["deleted"]
    assert not cluster.command("KEYS", "*:log:*") + cluster.command("KEYS", "*:response:*")
