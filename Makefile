# The front door. Meson does the building.

SHELL := /bin/bash
PYTHON := /usr/bin/python3
MESON_OPTIONS ?=
SECONDS ?= 60
export PREFIX DESTDIR
BUILD =
C_FILES = $(shell find src tests -name '*.[ch]')
PYTHON_SCRIPTS = scripts/check-layers scripts/count-audited-lines scripts/update-prices
SHELL_FILES = .ci/run $(filter-out $(PYTHON_SCRIPTS),$(wildcard scripts/* src/*/*/*.sh data/debian-* debian/cordon.p*)) completion/cordon.bash examples/ci/run-agent
PYTHON_SOURCE = bench examples man python $(PYTHON_SCRIPTS)

.PHONY: all deps install uninstall deb deb-arm64 image demo demo-flow test test-all test-kvm test-firecracker test-arm64 test-cluster test-patience fuzz lint format bench bench-cluster clean

all: build/build.ninja
	ninja -C build

build/build.ninja:
	@command -v meson >/dev/null || { echo "Meson is missing. Run 'make deps' first." >&2; exit 1; }
	meson setup build $(MESON_OPTIONS)

deps:
	scripts/install-packages build vm
	scripts/fetch-kernel build || echo "No kernel was fetched. Only the VM tier needs one." >&2

# It builds first only for the checkout's owner, so that sudo leaves nothing of root's here. BUILD=DIRECTORY takes
# what is built there.
install: $(if $(BUILD),,$(shell test -O . && echo all))
	@scripts/install $(or $(BUILD),build)

uninstall:
	@scripts/install --remove

deb:
	scripts/install-packages build deb
	scripts/build-deb build-deb $(BUILD)

deb-arm64:
	scripts/install-packages build deb arm64
	scripts/build-arm64
	ARM64_ROOT=$(CURDIR)/build-arm64/root scripts/build-deb build-deb build-arm64/programs

image: deps
	scripts/install-packages image
	$(MAKE) all
	scripts/build-image build

demo:
	scripts/install-packages build demo
	$(MAKE) all
	$(PYTHON) -B examples/demo/demo.py build/cordon

demo-flow: deps
	scripts/install-packages demo
	$(MAKE) all
	$(PYTHON) -B examples/find-and-fix/run.py build/cordon --report build/find-and-fix.html

test:
	scripts/install-packages build vm deb demo test lint
	scripts/test

# Every test as both kinds of user, and all that can run under the sanitizers.
test-all:
	scripts/install-packages build vm deb demo test lint
	scripts/test all

# These three run in an emulated machine that has KVM, after `make test`.
IN_GUEST = $(PYTHON) -B -m pytest -q -p no:cacheprovider --tb=short --kvm

test-kvm:
	scripts/in-guest amd64 $(IN_GUEST) --build=build-release --one-user -m vm -k "$(ONLY)" tests/e2e

test-firecracker:
	@test -x "$(FIRECRACKER)" || { echo "Name the program: make test-firecracker FIRECRACKER=PATH" >&2; exit 1; }
	BRING="$(FIRECRACKER)" scripts/in-guest amd64 $(IN_GUEST) --build=build-release \
		--firecracker="/run/$(notdir $(FIRECRACKER))" tests/e2e/test_firecracker.py

test-arm64:
	scripts/install-packages build test arm64
	scripts/build-arm64
	scripts/in-guest arm64 $(IN_GUEST) --build=build-arm64/programs --one-user tests/e2e/test_{isolation,selftest}.py \
		tests/e2e/test_vm.py -k '(not vm and not debian) or on_kvm or restored or jailed or kill_switch'

# On a cluster of two nodes on this machine, as root. After `make test`.
test-cluster:
	scripts/build-image build-release
	scripts/in-cluster build-release/cordon-image.tar $(PYTHON) -B -m pytest -q --tb=short --cluster --build=build-release \
		-k "$(ONLY)" tests/e2e/test_cluster.py

# Each real agent waits ten minutes for an approval. After `make test`.
test-patience:
	APPROVAL_WAIT=615 scripts/in-own-network $(PYTHON) -B -m pytest -q -n 5 --build=build-release -k an_approval \
		tests/e2e/test_profiles.py

fuzz:
	scripts/in-own-network scripts/fuzz $(SECONDS)

lint: build/build.ninja
	ninja -C build src/common/confine/seccomp_filters.h src/trusted/secrets/shipped_secret_rules.h \
		src/confined/init/merge_git_script.h src/trusted/commits/pack_script.h src/confined/proxy/model/model_apis.h
	@clang-format --dry-run --Werror $(C_FILES)
	scripts/count-audited-lines --check
	scripts/tidy
	shellcheck $(SHELL_FILES)
	node --check data/fetch.cjs
	$(PYTHON) -m black --quiet --check --diff $(PYTHON_SOURCE) tests
	$(PYTHON) -m flake8 $(PYTHON_SOURCE) tests
	$(PYTHON) -m mypy --scripts-are-modules $(PYTHON_SOURCE)

format:
	@clang-format -i $(C_FILES)
	$(PYTHON) -m black --quiet $(PYTHON_SOURCE) tests
	scripts/count-audited-lines

bench:
	scripts/install-packages build vm demo bench
	scripts/fetch-kernel build
	scripts/install-peers build-peers
	scripts/build-guest build-guest
	$(MAKE) all
	PYTHONPATH=tests/e2e scripts/in-own-network $(PYTHON) -B bench/main.py build $(ONLY)

bench-cluster: image
	scripts/in-cluster build/cordon-image.tar $(PYTHON) -B bench/cluster.py build

clean:
	rm -rf build build-*
