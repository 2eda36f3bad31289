# Each target makes the environments it needs in .venvs/, from requirements/<name>.txt.
PYTHON ?= python3
# The environments of mxnet and protoc have no wheels for newer Pythons.
PYTHON_3_11 ?= python3.11
PYTHON_3_10 ?= python3.10
PYTHON_3_14 ?= python3.14
BENCHMARKS ?= writing busy stall soak devices large_inputs metrics reading sweeps datasets server server_month

env = $(foreach name,$(1),.venvs/$(name)/.ready)
python = .venvs/$(1)/bin/python
pytest = $(python) -m pytest -q -n 3 --dist loadfile

.PHONY: demo test test-all test-oldest test-newest test-lowest-frameworks test-sanitizers lint bench protos

# DEMO_FLAGS=--unattended checks that TensorBoard shows the run, then exits.
demo: $(call env,dev)
	$(call python,dev) examples/demo.py $(DEMO_FLAGS)

test: $(call env,dev)
	$(call pytest,dev) -m "not slow" --ignore tests/peers

test-all: test $(call env,peers tensorflow mxnet s3)
	$(call pytest,dev) -m slow --ignore tests/peers
	$(call python,peers) -m pytest -q tests/peers

# The oldest dependencies touch every part, so every part's quick tests run.
test-oldest: $(call env,dev oldest)
	$(call pytest,oldest) -m "not slow" --ignore tests/peers

# What Python's version changes: the C API, threads, asyncio, fork and exit, typing and pickles.
test-newest: $(call env,dev newest)
	$(call pytest,newest) tests/core tests/writer tests/release

# The adapters on their frameworks' lowest versions, which share the peers' PyTorch. The peers'
# huggingface_hub has a pytest plugin that the older one lacks.
test-lowest-frameworks: $(call env,peers)
	$(call python,peers) -m pip install --quiet --no-deps --upgrade \
		--target .venvs/lowest-frameworks -r requirements/lowest-frameworks.txt
	PYTHONPATH=$(CURDIR)/.venvs/lowest-frameworks $(call python,peers) -m pytest -q \
		-p no:huggingface_hub tests/peers/test_frameworks.py -k "not ranks and not preempted"

test-sanitizers: $(call env,dev)
	tests/core/sanitize.sh $(call python,dev)

lint: $(call env,lint)
	$(call python,lint) -m ruff check
	$(call python,lint) -m ruff format --check
	$(call python,lint) -m mypy
	$(call python,lint) -m mypy tests/typing/user_code.py

bench: $(call env,peers tensorflow mxnet)
	set -e; for name in $(BENCHMARKS); do $(call python,peers) -m benchmarks.$$name; done

protos: $(call env,protos)
	$(call python,protos) -m grpc_tools.protoc -Iprotos --python_out=. --pyi_out=. \
		protos/asynclog/proto/*.proto

interpreter = $(PYTHON)
$(call env,mxnet protos): interpreter = $(PYTHON_3_11)
$(call env,oldest): interpreter = $(PYTHON_3_10)
$(call env,newest): interpreter = $(PYTHON_3_14)

.venvs/%/.ready: requirements/%.txt requirements/pytest.txt pyproject.toml $(wildcard asynclog/_c/*)
	$(interpreter) -m venv .venvs/$*
	$(call python,$*) -m pip install --quiet -r $<
	touch $@
