VENV ?= .venv
PYTHON := $(abspath $(VENV))/bin/python
SERVER_VENV ?= build/server-venv
CLIENTS_VENV ?= build/clients-venv
ONNXRUNTIME ?= $(CURDIR)/build/onnxruntime
HAS_ONNXRUNTIME = [ -d "$(ONNXRUNTIME)/include" ]
GPU_KIT ?= build/gpu-kit.tar.xz
JOBS ?= $(shell nproc)
WITH_WHIMBREL := PYTHONPATH=$(CURDIR)/build/release/python $(PYTHON)
SOURCES = git ls-files --cached --others --exclude-standard
CONFIGURE = cmake -DPython_EXECUTABLE="$(PYTHON)" -DWHIMBREL_ONNXRUNTIME="$$($(HAS_ONNXRUNTIME) && echo "$(ONNXRUNTIME)")" \
  --log-level=WARNING --preset
TIDY := clang-tidy --quiet --extra-arg=-fno-caret-diagnostics
# The release build has no command for these, and clang-tidy would borrow one from any other file.
UNBUILT := $(wildcard examples/*/*.cpp) src/providers/vulkan/no_vulkan.cpp tests/fuzz/libfuzzer.cpp
NEED_ONNXRUNTIME := src/providers/cuda/plugin src/onnxruntime_api tests/onnxruntime_api tests/providers/shims/onnxruntime_shim.cpp

.NOTPARALLEL:
.PHONY: help setup build wheel demo test test-full test-sanitized test-install test-windows test-aarch64 test-server test-clients test-cuda-wheel gpu-kit check-gpu fuzz bench bench-operators bench-wide bench-precision bench-generation bench-scaling bench-service bench-gpu bench-server lint reference format configure setup-demo setup-bench setup-builder setup-generation

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-16s %s\n", $$1, $$2 }' Makefile

setup: ## Install what is missing: Debian packages, and a Python environment in VENV (default .venv)
	@scripts/install-packages.sh build
	@scripts/install-python.sh "$(VENV)" test
	@scripts/install-onnxruntime-headers.sh "$(ONNXRUNTIME)"
	@scripts/install-vulkan-tools.sh "$(CURDIR)/build/vulkan" build
	@scripts/install-vulkan-tools.sh "$(CURDIR)/build/vulkan-device" device

setup-demo setup-bench setup-builder setup-generation: setup-%:
	@scripts/install-packages.sh build
	@scripts/install-python.sh "$(VENV)" $*

configure:
	@$(CONFIGURE) release

build: setup configure ## Build the library, the command, the Python package and the tests in build/release
	cmake --build build/release -j $(JOBS)

wheel: ## Build the sdist and self-contained Linux wheels in dist/; ARGS may name versions of Python
	JOBS=$(JOBS) scripts/build-wheel.sh $(ARGS)

demo: setup-demo configure ## Rank sentences with MiniLM, beside ONNX Runtime
	cmake --build build/release -j $(JOBS) --target python
	@$(WITH_WHIMBREL) examples/demo/demo.py

test: build ## Run the C++ and Python tests
	ctest --test-dir build/release -j $(JOBS) --output-on-failure --no-tests=error
	$(PYTHON) -m pytest
	@scripts/install-python.sh "$(SERVER_VENV)" server
	$(SERVER_VENV)/bin/python -m pytest tests/server/clients/triton_client.py

test-full: test test-sanitized test-server test-cuda-wheel test-install test-windows test-aarch64 fuzz setup-generation ## Also sanitize and fuzz, and check installing, Windows, AArch64, the zoo's outputs at every CPU level, and real speech
	WHIMBREL_CHAOS_REQUESTS=1000000 build/release/tests/serving_test --gtest_filter='*Chaos*'
	scripts/check-avx512.sh
	$(WITH_WHIMBREL) -m bench --engines whimbrel onnxruntime --seconds 0 --levels portable avx2 avx512
	$(PYTHON) -m pytest -rs $(addprefix tests/full/,batched_embedder.py built_decoders.py hub_tokenizers.py text_models.py real_models.py large_model.py vulkan.py)

test-sanitized: setup ## Run the kernels, operators and passes under AddressSanitizer and UndefinedBehaviorSanitizer
	PYTHON="$(PYTHON)" JOBS=$(JOBS) scripts/check-sanitized.sh $(ARGS)

test-install: build wheel setup-demo ## Run MiniLM from the wheels, the sdist, git, `pip install .` and `cmake --install`
	$(PYTHON) -m pytest tests/full/installing.py

test-windows: ## Cross-compile the library with MinGW, and run its tests under Wine
	@scripts/install-packages.sh windows
	JOBS=$(JOBS) scripts/check-windows.sh

test-aarch64: setup setup-demo ## Cross-compile the engine for AArch64, and run its C++ tests and MiniLM under QEMU
	@scripts/install-packages.sh aarch64
	PYTHON="$(PYTHON)" JOBS=$(JOBS) scripts/check-aarch64.sh

test-server: build ## Run the clients of KServe, OpenAI and Cohere, LangChain, perf_analyzer and the examples for Ray
	@scripts/install-packages.sh server
	@scripts/install-python.sh "$(SERVER_VENV)" server-full
	$(SERVER_VENV)/bin/python -m pytest $(addprefix tests/server/clients/,kserve_client.py perf_analyzer.py ray_examples.py text_clients.py)

test-clients: setup setup-builder configure ## Run programs for ONNX Runtime on both engines; ARGS go to pytest
	cmake --build build/release -j $(JOBS) --target python whimbrel_cli whimbrel_onnxruntime classify
	$(WITH_WHIMBREL) -c 'from bench.generation.models import PAIRS; PAIRS["smollm2"][0].fetch()'
	@scripts/install-python.sh "$(CLIENTS_VENV)" clients
	PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 $(CLIENTS_VENV)/bin/python -m pytest --disable-warnings $(addprefix tests/clients/,drop_in.py optimum_decoders.py c_library.py) $(ARGS)

test-cuda-wheel: build ## Test the CUDA bridge on the real onnxruntime-gpu wheel, which needs no GPU
	@scripts/install-python.sh build/cuda-venv cuda
	$(PYTHON) -m pytest -rs tests/full/cuda_wheel.py

gpu-kit: setup configure ## Pack all that check-gpu needs into build/gpu-kit.tar.xz, for a machine with no network
	@scripts/install-packages.sh gpu-kit
	cmake --build build/release -j $(JOBS) --target python vulkan_shim whimbrel_cuda onnxruntime_shim
	scripts/build-gpu-kit.sh $(GPU_KIT) $(PYTHON)

check-gpu: ## Test and race the GPU providers, and write build/gpu-report.md; it makes the kit only if there is none
	@[ -f $(GPU_KIT) ] || $(MAKE) gpu-kit
	@rm -rf build/gpu-kit && tar --extract --file $(GPU_KIT) --directory build
	@cd build && gpu-kit/check-gpu

fuzz: build ## Run libFuzzer on the parsers and on changed models, SECONDS_EACH (default 1200) each; ARGS name targets
	@scripts/install-packages.sh fuzz
	PYTHON="$(PYTHON)" scripts/fuzz.sh $(ARGS)

bench: setup-bench configure ## Check and time the zoo beside ONNX Runtime and OpenVINO; ARGS=--help lists options
	cmake --build build/release -j $(JOBS) --target python machine
	@$(WITH_WHIMBREL) -m bench --json build/bench.json --markdown build/bench.md --chart build/bench.png $(ARGS)
	@$(WITH_WHIMBREL) -m bench.limits

bench-operators: setup configure ## Time every operator beside ONNX Runtime's, and print the worst; ARGS=--help lists options
	cmake --build build/release -j $(JOBS) --target python
	@$(WITH_WHIMBREL) -m bench.operators $(ARGS)

bench-wide: setup-bench configure ## Export many architectures with random weights, then check and time them; ARGS=--help lists options
	cmake --build build/release -j $(JOBS) --target python
	@$(WITH_WHIMBREL) -m bench.wide $(ARGS)

bench-precision: setup-bench configure ## Time real models at a lower precision, and measure their error; ARGS=--help lists options
	cmake --build build/release -j $(JOBS) --target python
	@$(WITH_WHIMBREL) -m bench.precision $(ARGS)

bench-generation: setup-generation configure ## Race ONNX Runtime, llama.cpp and CTranslate2 at generating; ARGS=--help lists options
	cmake --build build/release -j $(JOBS) --target python
	@$(WITH_WHIMBREL) -m bench.generation $(ARGS)

bench-scaling: setup-bench configure ## Measure what limits scaling to 64 threads, and race ONNX Runtime on this machine's cores
	cmake --build build/release -j $(JOBS) --target python whimbrel_cli
	@$(WITH_WHIMBREL) -m bench.scaling $(ARGS)

bench-service: setup-bench configure ## Measure loading, memory, cancellation and hosting; ARGS=--help lists them
	cmake --build build/release -j $(JOBS) --target python
	@$(WITH_WHIMBREL) -m bench.service $(ARGS)

bench-gpu: setup-bench configure ## Count what real models do on Vulkan, and race ncnn and ONNX Runtime's CUDA provider
	cmake --build build/release -j $(JOBS) --target python vulkan_shim
	@$(WITH_WHIMBREL) -m bench.gpu $(ARGS)

bench-server: setup-bench configure ## Measure `whimbrel serve` beside infinity and FastAPI; ARGS=--help lists options
	@scripts/install-packages.sh server
	@scripts/install-python.sh build/infinity-venv infinity
	cmake --build build/release -j $(JOBS) --target python whimbrel_cli
	@$(WITH_WHIMBREL) -m bench.server $(ARGS)

lint: setup ## Check formatting, layering and types, and run clang-tidy
	@scripts/install-packages.sh lint
	$(SOURCES) '*.h' '*.hpp' '*.c' '*.cpp' | xargs clang-format --dry-run --Werror
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m ruff check
	$(PYTHON) -m mypy
	$(PYTHON) scripts/check_layers.py
	@$(CONFIGURE) lint
	$(TIDY) $(UNBUILT) -- -std=c++20 -Iinclude -Isrc -Itests
	$(SOURCES) '*.cpp' 'tests/*.c' $(UNBUILT:%=:!%) $$($(HAS_ONNXRUNTIME) || echo $(NEED_ONNXRUNTIME:%=:!%)) | \
	  xargs -P $(JOBS) -n 1 $(TIDY) -p build/lint

reference: build ## Write docs/reference from the headers and the docstrings
	$(WITH_WHIMBREL) scripts/write_reference.py

format: setup ## Format all C++ and Python
	@scripts/install-packages.sh lint
	$(SOURCES) '*.h' '*.hpp' '*.c' '*.cpp' | xargs clang-format -i
	$(PYTHON) -m ruff check --select I --fix --quiet
	$(PYTHON) -m ruff format
