"""How each agent is set up from its recipe in docs/agents.md, and the calls that the model makes for it."""

import re
import shlex
from dataclasses import dataclass, field

from tests.support.processes import ROOT

SECRET = "marmalade"
EDITED = "chutney"
PATCH = f"*** Begin Patch\n*** Update File: note.txt\n@@\n-{SECRET}\n+{EDITED}\n*** End Patch\n"
PACKAGES = ["@openai/codex@0.177.3", "@anthropic-ai/claude-code@2.1.358", "opencode-ai@1.19.5"]
# The scripted model's tokens are bytes, so it needs more of them than the recipes say.
CONTEXT = 400_000


@dataclass
class Play:
    model: str
    program: str
    """A pattern for the agent's own binary, under node_modules."""
    first: list
    later: list
    """The words before the prompt, in the first turn and in those that resume it."""
    turns: list
    """The calls of each turn: read the note, look at the picture, edit the note."""
    files: dict = field(default_factory=dict)
    env: dict = field(default_factory=dict)


def recipe(agent, language, url, model):
    section = (ROOT / "docs/agents.md").read_text().partition(f"\n## {agent}\n")[2]
    text = re.search(f"```{language}\n(.*?)```", section, re.DOTALL)[1]
    return (
        text.replace("http://127.0.0.1:8000", url)
        .replace("local-model", model)
        .replace("65536", str(CONTEXT))
    )


def codex(model, turns, url):
    quiet = "check_for_update_on_startup = false\nanalytics.enabled = false\nfeedback.enabled = false\n"
    flags = ["--skip-git-repo-check", "--dangerously-bypass-approvals-and-sandbox"]
    return Play(
        model,
        "@openai/codex-*/vendor/*/bin/codex",
        ["exec", *flags],
        ["exec", "resume", "--last", *flags],
        turns,
        files={".codex/config.toml": quiet + recipe("Codex", "toml", url, model)},
        env={"LLAMARELAY_API_KEY": "dummy"},
    )


def codex_unknown_model(url, project):
    turns = [
        [("goals__get_goal", {}), ("exec_command", {"cmd": "cat note.txt"})],
        [("view_image", {"path": f"{project}/red.png"})],
        [("exec_command", {"cmd": f"echo {EDITED} > note.txt"})],
    ]
    return codex("local-model", turns, url)


def codex_custom_tools(url, project):
    turns = [
        [
            ("tool_search", {"query": "goal"}),
            ("goals__get_goal", {}),
            ("exec_command", {"cmd": "cat note.txt"}),
        ],
        [("view_image", {"path": f"{project}/red.png"})],
        [("apply_patch", {"input": PATCH})],
    ]
    return codex("gpt-5.5", turns, url)


def codex_additional_tools(url, project):
    scripts = [
        'text(await tools.exec_command({cmd: "cat note.txt"}))',
        f'image(await tools.view_image({{path: "{project}/red.png"}}))',
        f"text(await tools.apply_patch({PATCH!r}))",
    ]
    return codex("gpt-6.2-sol", [[("exec", {"input": script})] for script in scripts], url)


def claude_code(url, project):
    note = f"{project}/note.txt"
    turns = [
        [("ToolSearch", {"query": "select:NotebookEdit", "max_results": 1}), ("Read", {"file_path": note})],
        [("Read", {"file_path": f"{project}/red.png"})],
        [("Edit", {"file_path": note, "old_string": SECRET, "new_string": EDITED})],
    ]
    words = shlex.split(recipe("Claude Code", "sh", url, "local-model"), comments=True)
    env = dict(word.split("=", 1) for word in words if "=" in word)
    flags = ["--allowedTools", "Read,Edit", "--print"]
    quiet = {"DISABLE_TELEMETRY": "1", "DISABLE_AUTOUPDATER": "1"}
    program = "@anthropic-ai/claude-code-*/claude"
    return Play("local-model", program, flags, ["--continue", *flags], turns, env=env | quiet)


def opencode(url, project):
    note = f"{project}/note.txt"
    turns = [
        [("read", {"filePath": note})],
        [("read", {"filePath": f"{project}/red.png"})],
        [("edit", {"filePath": note, "oldString": SECRET, "newString": EDITED})],
    ]
    files = {".config/opencode/opencode.json": recipe("opencode", "json", url, "local-model")}
    quiet = {
        f"OPENCODE_DISABLE_{name}": "1" for name in ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "SHARE")
    }
    return Play("local-model", "opencode-*/bin/opencode", ["run"], ["run", "--continue"], turns, files, quiet)


PLAYS = {
    play.__name__: play
    for play in (codex_unknown_model, codex_custom_tools, codex_additional_tools, claude_code, opencode)
}
