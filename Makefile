PYTHON ?= python3
BIN := .venv/bin
# The one that comes with Python 3.11 takes a second or more to choose each package's file.
PIP := pip==26.3.1
SPACY_MODELS := en_core_web_sm zh_core_web_sm
CLIENTS := aider frameworks node
export PATH := $(PATH):$(CURDIR)/.tools/bin
# What only tests need is installed without bytecode, as most of it is never imported. Python keeps the rest.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run demo test lint format programs presidio bytecode collected policy schema bench bench-peers chaos fuzz detection test-live test-conformance test-clients

run: .venv/runtime ## Serve: sidegate.yaml if there is one, else the three providers. Flags go in ARGS.
	@exec $(BIN)/sidegate serve $(ARGS)

demo: .venv/runtime ## Six products against stand-ins. ARGS=--once exits at the end.
	@exec $(BIN)/sidegate demo $(ARGS)

# In the order of their names. By default the files with few tests go last, and those are the slowest.
# One worker more than two cores, since many tests wait.
test: lint bytecode collected .venv-presidio/ready ## Every check and test.
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: .venv/dev programs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	scripts/programs.sh with opa opa check --strict policies
	scripts/programs.sh with opa opa test policies
	scripts/programs.sh with regal regal lint policies
	scripts/programs.sh with opa $(BIN)/python scripts/build_policy.py --check
	scripts/programs.sh with helm helm lint --strict --quiet helm

format: .venv/dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

programs:
	scripts/programs.sh get opa regal redis-server helm postgres rabbitmq-server kube-apiserver etcd
	scripts/programs.sh models $(SPACY_MODELS)
	scripts/programs.sh pgvector
	scripts/programs.sh debian chromium
	scripts/programs.sh unpack prometheus pgbouncer

presidio: .venv-presidio/ready
	scripts/programs.sh models $(SPACY_MODELS)

# As an installation has it, so that the first start is like the others.
bytecode: .venv/runtime
	$(BIN)/python -m compileall -q sidegate proxy adapters policies

# Beside the linters, or each worker would compile the SDKs for itself.
collected: .venv/dev
	$(BIN)/pytest --collect-only --quiet --quiet > /dev/null || true

policy: .venv/runtime ## Compile the stock Rego to policies/stock.wasm.
	scripts/programs.sh get opa
	$(BIN)/python scripts/build_policy.py

schema: .venv/runtime ## Write the configuration's JSON Schema and its page from its models.
	$(BIN)/python -m proxy.config.json_schema
	$(BIN)/python -m proxy.config.reference

bench: .venv/dev bytecode ## CPU, latency and memory beside a bare relay.
	scripts/programs.sh get nginx wrk opa redis-server
	scripts/programs.sh pgvector
	$(BIN)/python -m tests.bench.run $(ARGS)

bench-peers: .venv/dev bytecode ## The same beside LiteLLM and Portkey, which it installs into .tools.
	scripts/programs.sh get nginx wrk
	$(BIN)/python -m tests.bench.peers $(ARGS)

chaos: .venv/dev bytecode ## Ten minutes of mixed traffic while everything around the sidecars fails.
	scripts/programs.sh get opa redis-server
	$(BIN)/python -m tests.chaos.run $(ARGS)

fuzz: .venv/dev .venv/fuzz ## The parsers under atheris.
	$(BIN)/python -m tests.fuzz.run $(ARGS)

.venv/fuzz: .venv/dev requirements/fuzz.txt
	$(BIN)/pip install --quiet --requirement requirements/fuzz.txt
	@touch $@

detection: .venv/dev presidio ## Recall and precision of the detectors, beside Presidio's. ARGS=--errors lists ours.
	$(BIN)/python -m tests.corpus.report $(ARGS)

test-live: .venv/dev $(if $(LIVE_URL),,.venv-live/ready) ## Against a real model server: LIVE_URL, or one that it starts.
	$(BIN)/pytest -m live tests/live $(ARGS)

test-conformance: .venv/dev .tools/conformance/ready ## The official MCP suite, direct and proxied. SERVER is a command or URL.
	$(BIN)/python -m tests.conformance.run $(if $(SERVER),--server "$$SERVER") $(ARGS)

test-clients: .venv/dev $(CLIENTS:%=.tools/clients/%/ready) ## Real coding agents and frameworks, direct and proxied. ARGS go to pytest.
	$(BIN)/python -m tests.clients.run $(ARGS)

.venv/runtime: pyproject.toml requirements/runtime.txt requirements/build.txt
	@echo "Installing Sidegate into .venv"
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile $(PIP)
	$(BIN)/pip install --quiet --requirement requirements/runtime.txt
	$(BIN)/pip install --quiet --no-deps --build-constraint requirements/build.txt --editable .
	@touch $@

.venv/dev: .venv/runtime requirements/dev.txt
	$(BIN)/pip install --quiet --no-compile --requirement requirements/dev.txt
	@touch $@

.venv-live/ready: requirements/live.txt
	$(PYTHON) -m venv .venv-live
	.venv-live/bin/pip install --quiet --requirement requirements/live.txt
	@touch $@

.venv-presidio/ready: requirements/presidio.txt
	$(PYTHON) -m venv .venv-presidio
	.venv-presidio/bin/pip install --quiet --no-compile $(PIP)
	.venv-presidio/bin/pip install --quiet --no-compile --requirement requirements/presidio.txt
	@touch $@

.tools/conformance/ready: tests/conformance/package.json
	mkdir -p $(@D)
	cp $< $(@D)
	cd $(@D) && npm install --no-package-lock --no-audit --no-fund
	@touch $@

.tools/clients/node/ready: tests/clients/package.json
	mkdir -p $(@D)
	cp $< $(@D)
	cd $(@D) && npm install --no-package-lock --no-audit --no-fund --loglevel=error
	@touch $@

.tools/clients/%/ready: requirements/%.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --no-compile $(PIP)
	$(@D)/bin/pip install --quiet --no-compile --requirement $<
	@touch $@
