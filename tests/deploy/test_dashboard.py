import asyncio
import json
import re

import httpx

from tests.support.chat import SCRIPTED, exactly, until, whole
from tests.support.processes import ROOT, free_port
from tests.support.programs import program

DASHBOARD = json.loads((ROOT / "deploy/grafana-dashboard.json").read_text())
QUERIES = {
    (panel["title"], target["refId"]): target["expr"]
    .replace("$model", ".*")
    .replace("$__rate_interval", "1m")
    for panel in DASHBOARD["panels"]
    for target in panel["targets"]
}


async def busy_pods(stack):
    await stack.worker(step_s=0.01)
    pods = [await stack.api(api_key=["sesame"]) for _ in range(2)]
    for pod in pods:
        await pod.get("/v1/models")
        pod.headers["authorization"] = "Bearer sesame"
        await whole(pod, exactly(10))
    return pods


async def test_the_dashboard_and_the_manual_name_the_series_that_exist(stack):
    text = (await (await busy_pods(stack))[0].get("/metrics")).text
    samples = set(re.findall(r"^llamarelay_\w+", text, re.MULTILINE))
    assert set(re.findall(r"llamarelay_\w+", json.dumps(DASHBOARD))) <= samples
    documented = re.findall(
        r"^\| `(llamarelay_\w+)`", (ROOT / "docs/monitoring.md").read_text(), re.MULTILINE
    )
    assert sorted(documented) == sorted(re.findall(r"^# TYPE (llamarelay_\w+)", text, re.MULTILINE))


async def test_prometheus_answers_every_query_and_counts_the_fleet_once(stack, cluster, tmp_path):
    prometheus, port = program("prometheus"), free_port()
    job = {
        "job_name": "llamarelay",
        "scrape_interval": "300ms",
        "authorization": {"credentials": "sesame"},
        "static_configs": [{"targets": [pod.base_url.netloc.decode() for pod in await busy_pods(stack)]}],
    }
    (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    server = cluster.spawn([prometheus, f"--web.listen-address=127.0.0.1:{port}"], cwd=tmp_path)
    await asyncio.to_thread(server.wait_for, "Server is ready")  # The worker's heartbeat runs on this loop.

    async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}") as client:

        async def values(query):
            response = await client.get("/api/v1/query", params={"query": query})
            return [float(series["value"][1]) for series in response.json()["data"]["result"]]

        async def has_scraped_both():
            return await values("count(count_over_time(llamarelay_redis_up[1m]) >= 3)") == [2]

        await until(has_scraped_both)
        assert [panel for panel, query in QUERIES.items() if not await values(query)] == []
        assert await values(QUERIES["Workers", "A"]) == [1]
        assert await values(f'sum(llamarelay_completion_tokens_total{{model="{SCRIPTED}"}})') == [20]
