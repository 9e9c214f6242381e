MODEL ?= HuggingFaceTB/SmolLM2-1.7B-Instruct
LOCK = --universal --python-version 3.11 --no-header --no-annotate --quiet
UV ?= uv

.PHONY: run test check lock settings install install-dev

# Spaces separate models, unless all of MODEL is one path (with or without a :QUANT).
# `exec` hands Ctrl-C and SIGTERM straight to the server.
run: install
	@set -f; model="$(MODEL)"; path=$$(printf %s "$$model" | sed 's/:[^: ]*$$//'); \
	case $$path in "~/"*) path=$$HOME/$${path#??};; esac; \
	if [ -e "$$model" ] || [ -e "$$path" ]; then set -- "$$model"; else set -- $$model; fi; \
	exec .venv/bin/llamarelay serve "$$@"

# Fault tests mostly wait, so several run at once. The real model needs the cores to itself.
# The tests start hundreds of processes, and under PYTHONDONTWRITEBYTECODE each would compile the source anew.
test: install-dev
	.venv/bin/python -m compileall -q api cli shared worker tests/support
	.venv/bin/pytest -m "not model" --numprocesses 3 --dist worksteal
	.venv/bin/pytest -m model

check: install-dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

lock:
	@$(UV) --version >/dev/null 2>&1 || { echo "make lock needs uv: pip install uv" >&2; exit 1; }
	$(UV) pip compile $(LOCK) pyproject.toml -o requirements.txt
	$(UV) pip compile $(LOCK) pyproject.toml --group dev -c requirements.txt -o requirements-dev.txt
	$(UV) pip compile $(LOCK) --group api -c requirements.txt -o deploy/requirements-api.txt
	$(UV) pip compile $(LOCK) --group tracing -c requirements-dev.txt -o deploy/requirements-tracing.txt

settings: install
	.venv/bin/python -m scripts.settings_reference

install:
	@scripts/install requirements.txt

install-dev: install
	@scripts/install requirements-dev.txt
