# Each job is in run.py, which needs no make.
PYTHON ?= python3

.PHONY: demo test quick lint bench

demo test quick lint:
	$(PYTHON) run.py $@

# `make bench ONLY=mamba` runs one. `make bench CIFAR=FOLDER` adds the jigsaw's, which needs data.
bench:
	$(PYTHON) run.py bench $(ONLY)
	$(if $(CIFAR),.venv/bin/python benchmarks/jigsaw.py $(CIFAR))
