MODEL ?= HuggingFaceTB/SmolLM2-1.7B-Instruct
LOCK = --universal --python-version 3.11 --no-header --no-annotate --quiet
UV ?= uv
# The environment that the recipes run in. scripts/install only ever fills .venv.
VENV ?= .venv

# Under PYTHONDONTWRITEBYTECODE every process that the tests start would compile the source anew.
PYTEST = PYTHONDONTWRITEBYTECODE= $(VENV)/bin/pytest -q -rfE
# Many tests wait on a timer, so more run at once than a small machine has cores.
PARALLEL = --numprocesses 3 --dist loadfile --no-loadscope-reorder
# Ignored, where a mark would still have them imported.
NOT_QUICK = api/batches api/monitor/test_page.py api/relay/test_client_failures.py \
	worker/library/test_supervisor.py worker/queue/test_mixed_fleet.py worker/llama worker/loading worker/models

.PHONY: run quick test agents check lock settings install install-dev

# Spaces separate models, unless all of MODEL is one path (with or without a :QUANT).
# `exec` hands Ctrl-C and SIGTERM straight to the server.
run: install
	@set -f; model="$(MODEL)"; path=$$(printf %s "$$model" | sed 's/:[^: ]*$$//'); \
	case $$path in "~/"*) path=$$HOME/$${path#??};; esac; \
	if [ -e "$$model" ] || [ -e "$$path" ]; then set -- "$$model"; else set -- $$model; fi; \
	exec $(VENV)/bin/llamarelay serve "$$@"

# Requests from HTTP to the engine and back, in process and on the scripted model.
quick: install-dev
	$(PYTEST) $(PARALLEL) -m "not model and not slow" tests/api tests/shared tests/worker \
		$(addprefix --ignore tests/,$(NOT_QUICK))

# The two runs share the machine, so that real models compute while scripted tests wait.
# The scripted run leaves tests/e2e unread, as its clients take long to import.
test: install-dev
	@results=$$(mktemp -d); status=0; \
	$(PYTEST) --numprocesses 2 --dist loadfile -m model --junitxml "$$results/real-models.xml" \
		>"$$results/real-models.log" 2>&1 & real=$$!; \
	trap 'kill $$real; exit 130' INT TERM; \
	$(PYTEST) $(PARALLEL) -m "not model" --ignore tests/e2e --junitxml "$$results/scripted.xml" || status=1; \
	wait $$real || status=1; cat "$$results/real-models.log"; \
	$(VENV)/bin/python -m tests.support.report "$$results/scripted.xml" "$$results/real-models.xml"; \
	rm -r "$$results"; exit $$status

# Real Codex, Claude Code and opencode, from npm. docs/agents.md says what it needs.
agents: install-dev
	$(VENV)/bin/python -m tests.agents $(VENV)/agents

check: install-dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

lock:
	@$(UV) --version >/dev/null 2>&1 || { echo "make lock needs uv: pip install uv" >&2; exit 1; }
	$(UV) pip compile $(LOCK) pyproject.toml -o requirements.txt
	$(UV) pip compile $(LOCK) pyproject.toml --group dev -c requirements.txt -o requirements-dev.txt
	$(UV) pip compile $(LOCK) --group api -c requirements.txt -o deploy/requirements-api.txt
	$(UV) pip compile $(LOCK) --group tracing -c requirements-dev.txt -o deploy/requirements-tracing.txt

settings: install
	$(VENV)/bin/python -m scripts.settings_reference

install:
	@scripts/install requirements.txt

install-dev: install
	@scripts/install requirements-dev.txt
