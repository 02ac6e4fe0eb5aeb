# RUN goes in front of everything that may start Ray, for example a wrapper that cuts off the network.
RUN ?=
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# setuptools' general advice on editable installs is left out.
INSTALL := PYTHONWARNINGS='ignore:Editable installation' $(BIN)/python -m pip install --quiet --constraint ci/constraints.txt --editable

.PHONY: install install-dev demo test test-fast lint docs bench bench-breadth bench-learning bench-untuned bench-objectives bench-simulators bench-shipping soak waterworld

install: $(VENV)/.installed
install-dev: $(VENV)/.installed-dev

$(VENV)/.installed: setup.cfg ci/constraints.txt
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "ray_rl needs Python 3.11 or newer")'
	$(PYTHON) -m venv $(VENV)
	@echo "Installing into $(VENV); this takes a few minutes."
	$(BIN)/python -m pip install --quiet --upgrade pip
	$(INSTALL) .
	@touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(INSTALL) '.[tf,cluster,serve,envs,simulators,export,offline,loggers,dev]'
	@touch $@

# Only a file of settings is read from the RL Zoo, so what it depends on is left out.
$(VENV)/.installed-bench: $(VENV)/.installed-dev
	$(INSTALL) '.[bench]'
	$(BIN)/python -m pip install --quiet --constraint ci/constraints.txt --no-deps rl_zoo3
	@touch $@

# Waterworld left PettingZoo after 1.25 and fails with pymunk 7, so it has an environment of its own.
.venv-waterworld/.installed: setup.cfg ci/constraints.txt
	$(PYTHON) -m venv $(@D)
	grep -v -E '^(pettingzoo|pymunk|SuperSuit)==' ci/constraints.txt > $(@D)/constraints.txt
	$(@D)/bin/python -m pip install --quiet --upgrade pip
	$(@D)/bin/python -m pip install --quiet --constraint $(@D)/constraints.txt --editable . \
		pettingzoo==1.25.0 pymunk==6.11.1 scipy
	@touch $@

# SBX brings JAX, so it has an environment of its own too.
.venv-sbx/.installed: ci/constraints.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --constraint ci/constraints.txt sbx-rl
	@touch $@

# So does rejax, which needs an older gymnax.
.venv-rejax/.installed: ci/constraints.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --constraint ci/constraints.txt rejax==0.1.3 gymnax==0.0.9
	@touch $@

# d3rlpy needs an older Gymnasium.
.venv-d3rlpy/.installed: ci/constraints.txt
	$(PYTHON) -m venv $(@D)
	grep -v -i '^gymnasium==' ci/constraints.txt > $(@D)/constraints.txt
	$(@D)/bin/python -m pip install --quiet --constraint $(@D)/constraints.txt d3rlpy==2.8.1 minari
	@touch $@

waterworld: .venv-waterworld/.installed
	$(RUN) .venv-waterworld/bin/python examples/waterworld_tune.py

demo: install
	$(RUN) $(BIN)/ray-rl train examples/cartpole.yaml evaluation_parallel_to_training=true

test: install-dev
	$(RUN) $(BIN)/pytest -q --numprocesses 3 --dist loadfile --no-loadscope-reorder --durations 40

test-fast: install-dev
	$(RUN) $(BIN)/pytest -q --numprocesses 2 --dist loadfile -m 'not slow'

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/python -m ci.reference

bench: $(VENV)/.installed-bench .venv-sbx/.installed .venv-rejax/.installed
	$(RUN) $(BIN)/python -m benchmarks
	$(RUN) $(BIN)/python -m benchmarks.pairs
	$(RUN) $(BIN)/python -m benchmarks.to_score

bench-learning: $(VENV)/.installed-bench .venv-sbx/.installed
	$(RUN) $(BIN)/python -m benchmarks.offline
	$(RUN) $(BIN)/python -m benchmarks.learning

bench-untuned: $(VENV)/.installed-bench
	$(RUN) $(BIN)/python -m benchmarks.untuned

bench-objectives: $(VENV)/.installed-bench
	$(RUN) $(BIN)/python -m benchmarks.objectives

bench-breadth: install-dev
	$(RUN) $(BIN)/python -m benchmarks.breadth

bench-simulators: install-dev
	$(RUN) $(BIN)/python -m benchmarks.simulators

bench-shipping: install-dev .venv-d3rlpy/.installed
	$(RUN) $(BIN)/python -m benchmarks.shipping

soak: install-dev
	$(RUN) $(BIN)/python -m benchmarks.soak apex
	$(RUN) $(BIN)/python -m benchmarks.soak overlap --minutes 8 --kills 30
