PYTHON ?= python3
BIN := .venv/bin
PYTHON310 ?= python3.10

.PHONY: demo test test-bounds check-install lint docs bench bench-pytorch check-pytorch lava lava-vectors

demo: .venv/installed
	$(BIN)/eventsnn run digits -o out

test: .venv/installed-test
	$(BIN)/pytest -n 2 --dist worksteal -rs

# Every load and store of a kernel is checked. A fault ends its worker, so the message must get past the capture.
test-bounds: .venv/installed-test
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest -n 2 --capture=sys --max-worker-restart=100 $(TESTS)

check-install:
	$(PYTHON) tests/check_install.py

lint: .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The manual as a site, in build/site.
docs: .venv/installed-docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env -c docs -d build/doctrees . build/site

bench: .venv/installed-test
	$(BIN)/python benchmarks/mnist.py

# Lava imports only on Python 3.10. With this environment there, the tests run it too.
lava: .venv-lava/installed

.venv-lava/installed:
	$(PYTHON310) -m venv .venv-lava
	.venv-lava/bin/pip install --quiet lava-nc==0.10.0 h5py
	.venv-lava/bin/pip install --quiet --no-deps lava-dl==0.6.0
	touch $@

lava-vectors: lava .venv/installed
	$(BIN)/python tests/lava_vectors.py

# The PyTorch peers get an environment of their own, and CI leaves these out.
check-pytorch: .venv/pytorch/installed
	.venv/pytorch/bin/python validation/nir_pytorch.py
	.venv/pytorch/bin/pytest --quiet tests/test_docs.py validation/test_snntorch.py -k snntorch

bench-pytorch: .venv/pytorch/installed
	.venv/pytorch/bin/python benchmarks/mnist.py

# Norse and SpikingJelly ask for torchvision and more, which their neurons do not need.
.venv/pytorch/installed:
	$(PYTHON) -m venv .venv/pytorch
	.venv/pytorch/bin/pip install --quiet --editable . jax loguru pytest tqdm torch==2.13.0 snntorch==1.0.0 nirtorch==2.6
	.venv/pytorch/bin/pip install --quiet --no-deps norse==1.1.0 spikingjelly==2.0.0
	touch $@

# pip, not python, is the mark of a finished environment: a failed venv leaves the latter behind.
$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

# Sinabs and Rockpool ask for an older NIR and for samna, whose stub installs from its maker's own index when imported.
.venv/installed-test: pyproject.toml Makefile | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[test]'
	$(BIN)/pip install --quiet --no-deps rockpool==3.1.0 sinabs==3.1.3
	touch $@

.venv/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
