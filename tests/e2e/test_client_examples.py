import re
import subprocess
import sys

from tests.support.needs import MODEL
from tests.support.processes import ROOT


def test_the_examples_in_the_docs_run(server):
    """In one process of their own, as they leave event loops and connections open like any script."""
    shared, *examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/clients.md").read_text(), re.DOTALL)
    shared = shared.replace("http://127.0.0.1:8000", server.url).replace(
        "HuggingFaceTB/SmolLM2-1.7B-Instruct", MODEL
    )
    program = shared + "".join(
        f"{example}print('got', type(person).__name__)\ndel person\n" for example in examples
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("got Person") == len(examples) >= 6
