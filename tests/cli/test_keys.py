import json

import httpx

from tests.support.batches import ok, send_file
from tests.support.chat import SCRIPTED, ask, until, whole
from tests.support.processes import run_llamarelay


async def test_a_keys_life_on_a_running_fleet(cluster):
    url = cluster.redis().url
    cluster.worker()
    pod = cluster.llamarelay("api", "--redis-url", url, "--port", "0", "--require-key").wait_for(
        "listening on"
    )

    def keys(*words):
        return run_llamarelay("keys", *words, "--redis-url", url)

    async with httpx.AsyncClient(base_url=pod.log.split()[-1], verify=False) as client:

        async def until_status(secret, status):
            async def matches():
                return (await client.get("/v1/files", headers={"x-api-key": secret})).status_code == status

            await until(matches)

        assert (await client.get("/v1/models")).status_code == 401
        secret = keys("add", "Zoë B", "--model", SCRIPTED, "--tokens-per-minute", "5000").stdout.splitlines()[
            -1
        ]
        client.headers["x-api-key"] = secret
        reply, file = await whole(client, ask("say hi")), ok(await send_file(client, b"{}"))
        assert "--replace" in keys("add", "Zoë B").stderr

        client.headers["x-api-key"] = new = keys("add", "Zoë B", "--replace").stdout.strip()
        await until_status(secret, 401)
        assert ok(await client.get("/v1/files"))["data"] == [file]
        assert keys("set", "Zoë B", "--admin").returncode == 0
        (row,) = json.loads(keys("list", "--json").stdout)
        assert (row["admin"], row["models"], row["tokens_per_minute"]) == (True, [SCRIPTED], 5000)
        assert (row["requests"], row["prompt_tokens"], row["completion_tokens"]) == (1, *reply.tokens)
        assert keys("list").stdout.splitlines()[1].startswith("Zoë B  yes")
        assert 'key="Zo' in pod.log and secret not in pod.log
        dumps = b"".join(cluster.command("DUMP", key) or b"" for key in cluster.command("KEYS", "*"))
        assert new[-16:].encode() not in dumps

        assert keys("revoke", "Zoë B").returncode == 0
        await until_status(new, 401)
        assert "no key is named" in keys("revoke", "Zoë B").stderr
        client.headers["x-api-key"] = keys("add", "Zoë B").stdout.strip()
        assert ok(await client.get("/v1/files"))["data"] == [file]


def test_a_bad_name_and_no_server_are_each_one_line():
    for name, complaint in [("a\nb", "printable"), ("ann", "--redis-url")]:
        result = run_llamarelay("keys", "add", name)
        (line,) = result.stderr.splitlines()
        assert complaint in line and (result.returncode, result.stdout) == (1, "")
