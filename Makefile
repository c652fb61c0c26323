PYTHON ?= python3
BIN := .venv/bin
# The pip that comes with Python 3.11 takes a second or more to choose each package's file.
PIP := pip==26.3.1
SPACY_MODELS := en_core_web_sm zh_core_web_sm
CLIENTS := aider frameworks node
export PATH := $(PATH):$(CURDIR)/.tools/bin
# What only tests need is installed without bytecode, as most of it is never imported. Python keeps the rest.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run demo check test unit lint format linters programs presidio bytecode collected policy schema bench bench-all bench-peers chaos fuzz detection test-live test-conformance test-clients test-traffic

run: .venv/runtime ## Serve: sidegate.yaml if there is one, else the three providers. Flags go in ARGS.
	@exec $(BIN)/sidegate serve $(ARGS)

demo: .venv/runtime ## Six products against mock servers. ARGS=--once exits at the end.
	@exec $(BIN)/sidegate demo $(ARGS)

# A unit test is one in these folders that needs no other program, such as Redis or PostgreSQL.
# The few that take seconds each are marked `slow`, and are left to `make test`.
check: .venv/dev ## The linters and the unit tests, in under two minutes.
	$(MAKE) --no-print-directory --jobs 2 --output-sync lint unit

unit: .venv/dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-programs -m "not slow" -r fE --quiet \
		tests/adapters tests/proxy tests/test_docs.py $(ARGS)

# Files run in the order of their names. By default the files with few tests go last, and those are the slowest.
# There are two workers for each of two cores, since many tests wait.
test: lint programs bytecode collected .venv-presidio/ready ## Every check and test.
	$(BIN)/pytest --numprocesses 4 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: .venv/dev linters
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

linters:
	scripts/programs.sh get opa regal helm

programs: linters
	scripts/programs.sh get redis-server postgres rabbitmq-server kube-apiserver etcd
	scripts/programs.sh models $(SPACY_MODELS)
	scripts/programs.sh pgvector
	scripts/programs.sh debian chromium
	scripts/programs.sh unpack prometheus pgbouncer
	scripts/programs.sh npm oidc-provider tests/support/oauth/package.json

presidio: .venv-presidio/ready
	scripts/programs.sh models $(SPACY_MODELS)

# An installation has bytecode too. With it, the first start is as fast as the others.
bytecode: .venv/runtime
	$(BIN)/python -m compileall -q sidegate proxy adapters policies

# Collecting once, beside the linters, saves each worker from compiling the SDKs for itself.
collected: .venv/dev
	$(BIN)/pytest --collect-only --quiet --quiet > /dev/null || true

policy: .venv/runtime ## Compile the stock Rego to policies/stock.wasm, and the demo's bundle.
	scripts/programs.sh get opa
	$(BIN)/python scripts/build_policy.py

schema: .venv/runtime ## Write the configuration's JSON Schema and its page, and the table of translation.
	$(BIN)/python -m proxy.config.json_schema
	$(BIN)/python -m proxy.config.reference
	$(BIN)/python scripts/translation_table.py

bench: .venv/dev bytecode ## The headline rows beside a bare relay, in under five minutes.
	scripts/programs.sh get nginx wrk opa redis-server
	$(if $(filter knowledge all,$(subst =, ,$(ARGS))),scripts/programs.sh pgvector)
	$(BIN)/python -m tests.bench.run $(ARGS)

bench-all: ## Every table of the benchmark, in about an hour. ARGS="--only tool" picks one.
	$(MAKE) --no-print-directory bench ARGS="--only all $(ARGS)"

bench-peers: .venv/dev bytecode ## The headline row beside LiteLLM and Portkey, which it installs into .tools.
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

test-live: .venv/dev .tools/clients/node/ready $(if $(LIVE_URL),,.venv-live/ready) ## Against a real model server: LIVE_URL, or one that it starts.
	$(BIN)/pytest -m live tests/live $(ARGS)

test-conformance: .venv/dev .tools/conformance/ready ## The official MCP suite, direct and proxied. SERVER is a command or URL.
	$(BIN)/python -m tests.conformance.run $(if $(SERVER),--server "$$SERVER") $(ARGS)

test-clients: .venv/dev $(CLIENTS:%=.tools/clients/%/ready) ## Real coding agents and frameworks, direct and proxied. ARGS go to pytest.
	$(BIN)/python -m tests.clients.run $(ARGS)

test-traffic: .venv/dev ## Recorded provider calls, translated between every pair of formats. ARGS names the file.
	$(BIN)/python -m tests.traffic.run $(ARGS)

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
