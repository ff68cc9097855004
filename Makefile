# The front door. `demo` needs a C compiler and CMake; the rest also need Python 3.10 or newer with pip,
# and install what else they use into .venv.
PYTHON ?= python3
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
BIN := $(CURDIR)/.venv/bin
PIP := $(BIN)/python -m pip install --quiet
C_FILES = $(shell find include src python tests examples -name '*.[ch]')
MAKEFLAGS += --no-print-directory

.NOTPARALLEL:
.PHONY: demo build test test-c test-threads test-aarch64 test-python test-drivers fuzz lint bench wheel clean

demo:
	cmake -S . -B build-demo --log-level=WARNING
	cmake --build build-demo --parallel $(JOBS) --target eft_demo
	build-demo/eft_demo

# The command and the GPU simulator in build/, and the binding in place in python/eft/.
build: build/compile_commands.json
	cmake --build build --parallel $(JOBS)

# The tests of the command then run its sanitised build.
test: export EFT_TEST_PROGRAM = build-sanitize/bin/eft
test: test-c test-threads test-python

test-c:
	cmake -S . -B build-sanitize -DEFT_TESTS=ON -DEFT_SANITIZE=ON -DCMAKE_BUILD_TYPE=Debug
	cmake --build build-sanitize --parallel $(JOBS)
	cd build-sanitize && ctest --output-on-failure

# ThreadSanitizer, on the examples and the tests of threads. Its older versions need addresses not to be random.
test-threads:
	cmake -S . -B build-threads -DEFT_TESTS=ON -DEFT_SANITIZE=thread -DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_FLAGS_DEBUG=-g1
	cmake --build build-threads --parallel $(JOBS) --target eft_tests eft_shared eft_static eft_program
	cd build-threads && $$(setarch -R true && echo setarch -R) ctest --output-on-failure -R 'examples|threads'

# Not part of `test`. cmake/aarch64.cmake lists what it needs.
test-aarch64:
	cmake -S . -B build-aarch64 -DEFT_TESTS=ON -DCMAKE_TOOLCHAIN_FILE=cmake/aarch64.cmake
	cmake --build build-aarch64 --parallel $(JOBS) --target eft_tests gpusim_selftest
	cd build-aarch64 && ctest --output-on-failure

# Each worker holds a copy of torch, so there are at most eight, and they leave no core for its threads.
test-python: export OMP_NUM_THREADS = 1
test-python: export EFT_TEST_ASSEMBLERS = $(CURDIR)/.venv/assemblers
test-python: export EFT_TEST_TRITON = $(CURDIR)/.venv/reference
test-python: build .venv/test-packages .venv/assemblers/installed .venv/reference/installed
	$(BIN)/python -m pytest --numprocesses=$(JOBS) --maxprocesses=8 --dist=loadfile $(PYTEST_ARGS)

# Not part of `test`. Fetches the JIT libraries of NVIDIA's drivers into build-drivers/, with apt-get and micromamba
# or conda. DRIVERS_ARGS=--help lists the options.
test-drivers: build .venv/test-packages
	PYTHONPATH=tests $(BIN)/python -m drivers --jobs=$(JOBS) $(DRIVERS_ARGS)

# Not part of `test`. Needs clang and its libFuzzer; a failing input is left in build-fuzz/.
FUZZ_SECONDS ?= 1200
fuzz: build
	cmake -S . -B build-fuzz -DCMAKE_C_COMPILER=clang -DEFT_TESTS=ON -DEFT_SANITIZE=ON -DEFT_FUZZ=ON -DCMAKE_C_FLAGS_RELEASE="-O1 -g"
	cmake --build build-fuzz --parallel $(JOBS) --target fuzz_source fuzz_ir fuzz_cache fuzz_doctor
	PYTHONPATH=python:tests $(BIN)/python -m fuzz.corpus build-fuzz/corpus
	cd build-fuzz && for name in source ir cache doctor; do \
	    ./fuzz_$$name corpus/$$name -dict=corpus/words -max_len=4096 -timeout=20 -max_total_time=$(FUZZ_SECONDS) || exit; done

lint: build .venv/lint-packages
	$(BIN)/clang-format --dry-run --Werror $(C_FILES)
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	printf '%s\n' $(filter %.c,$(C_FILES)) | xargs -P $(JOBS) -n 4 $(BIN)/clang-tidy --quiet -p build

bench: build .venv/test-packages
	PYTHONPATH=python $(BIN)/python bench/run.py $(BENCH_ARGS)

# A wheel for $(PYTHON) in dist/ that runs on glibc 2.28 and newer. zig is a clang that can link for any glibc.
wheel: MACHINE = $(shell uname -m)
wheel:
	rm -rf build-wheel
	$(PYTHON) -m venv build-wheel
	build-wheel/bin/pip install --quiet ziglang==0.15.2 auditwheel patchelf
	printf '#!/bin/sh\nexec "%s" cc -target $(MACHINE)-linux-gnu.2.28 -g0 "$$@"\n' \
		"$(CURDIR)"/build-wheel/lib/*/site-packages/ziglang/zig >build-wheel/cc
	chmod +x build-wheel/cc
	CC="$(CURDIR)/build-wheel/cc" build-wheel/bin/pip wheel --wheel-dir build-wheel .
	PATH="$(CURDIR)/build-wheel/bin:$$PATH" auditwheel repair --plat manylinux_2_28_$(MACHINE) --only-plat \
		--wheel-dir dist build-wheel/*.whl

clean:
	rm -rf build build-aarch64 build-demo build-drivers build-fuzz build-sanitize build-threads build-wheel dist python/eft/_core.*so

build/compile_commands.json: Makefile .venv/pyvenv.cfg
	cmake -S . -B build -DEFT_TESTS=ON -DEFT_PYTHON=$(BIN)/python
	touch $@

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

# mamba-ssm is published only as source. This installs its Python files: it neither builds nor downloads
# the CUDA extensions, and leaves out dependencies that Mamba2 does not use.
.venv/test-packages: tests/requirements.txt .venv/pyvenv.cfg
	$(PIP) -r $<
	MAMBA_FORCE_BUILD=TRUE MAMBA_SKIP_CUDA_BUILD=TRUE $(PIP) --no-deps --no-build-isolation mamba-ssm==2.3.2.post1
	$(PIP) --no-deps liger-kernel==0.8.7 fla-core==0.6.2
	touch $@

.venv/assemblers/installed: .venv/pyvenv.cfg
	$(PIP) --upgrade --target $(@D)/cu11 nvidia-cuda-nvcc-cu11==11.8.89
	$(PIP) --upgrade --target $(@D)/cu12 nvidia-cuda-nvcc-cu12==12.9.86
	touch $@

# The release of Triton that eft follows. torch brings an older one.
.venv/reference/installed: .venv/pyvenv.cfg
	$(PIP) --upgrade --no-deps --target $(@D) triton==3.9.0
	touch $@

.venv/lint-packages: .ci/linters.txt .venv/pyvenv.cfg
	$(PIP) -r $<
	touch $@
