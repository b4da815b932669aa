PYTHON ?= python3
BIN := .venv/bin
PYTHON310 ?= python3.10

.PHONY: demo test lint bench check-pytorch lava lava-vectors

demo: .venv/installed
	$(BIN)/eventsnn run digits -o out

test: .venv/installed-test
	$(BIN)/pytest -n 2 -rs

lint: .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-test
	$(BIN)/python benchmarks/mnist_jax.py

# Lava imports only on Python 3.10. With this environment there, the tests run it too.
lava: .venv-lava/installed

.venv-lava/installed:
	$(PYTHON310) -m venv .venv-lava
	.venv-lava/bin/pip install --quiet lava-nc==0.10.0 h5py
	.venv-lava/bin/pip install --quiet --no-deps lava-dl==0.6.0
	touch $@

lava-vectors: lava .venv/installed
	$(BIN)/python tests/lava_vectors.py

# PyTorch is large and nothing else needs it, so it gets an environment of its own, and CI leaves this out.
check-pytorch:
	$(PYTHON) -m venv .venv/pytorch
	.venv/pytorch/bin/pip install --quiet --editable . torch==2.13.0 snntorch==1.0.0 nirtorch==2.6
	.venv/pytorch/bin/pip install --quiet --no-deps norse==1.1.0
	.venv/pytorch/bin/python validation/nir_pytorch.py

# pip, not python, is the mark of a finished environment: a failed venv leaves the latter behind.
$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
