import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.chat import PATH, SCRIPTED


@pytest.mark.timeout(400)
def test_schemathesis_finds_no_server_error(cluster, tmp_path):
    cluster.redis()
    cluster.worker(step_s=0, context=512)
    pod = cluster.api()
    # With a model that exists, the generated requests get past the pod and reach the worker.
    (tmp_path / "hooks.py").write_text(
        "import schemathesis\n"
        "@schemathesis.hook\n"
        "def before_call(context, case, kwargs):\n"
        "    if isinstance(case.body, dict) and isinstance(case.body.get('model'), str):\n"
        f"        case.body['model'] = {SCRIPTED!r}\n"
    )
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{pod.url}/openapi.json"]
    options = "--checks not_a_server_error --phases fuzzing --seed 1 --suppress-health-check all"
    env = pod.env | {"SCHEMATHESIS_HOOKS": "hooks"}
    # The count is for each route, and the others share most of their fields with chat.
    for share in (f"--include-path {PATH} --max-examples 60", f"--exclude-path {PATH} --max-examples 6"):
        words = [*command, *options.split(), *share.split()]
        result = subprocess.run(words, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
    assert "finished=true" in pod.log
