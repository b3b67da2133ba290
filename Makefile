PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench

demo: .venv/core.installed
	$(BIN)/pellucid demo

test: .venv/dev.installed .venv/transformer-lens-4
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# `make bench ONLY=mamba` runs one. `make bench CIFAR=FOLDER` adds the jigsaw's, which needs data.
ONLY ?= max_of_list verification proof_speed decompile modmul transformer mamba patching importing judge games sweep everything
bench: .venv/dev.installed .venv/bench.installed
	for name in $(ONLY); do $(BIN)/python benchmarks/$$name.py || exit; done
	$(if $(CIFAR),$(BIN)/python benchmarks/jigsaw.py $(CIFAR))

# Both versions have one name, so this one lies apart, and shares the other's dependencies.
.venv/transformer-lens-4: | $(BIN)/pip
	$(BIN)/pip install --no-deps --target $@ "transformer-lens==4.5.*"

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/core.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --constraint constraints.txt --editable .
	touch $@

.venv/%.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --constraint constraints.txt --editable ".[$*]"
	touch $@
