# Everything is installed into .venv. Needs Python 3.14 or later, Rust and make.
PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
RUST_SOURCES := Cargo.toml Cargo.lock $(shell find rust/core rust/bindings -name '*.rs' -o -name Cargo.toml)

# `make c` installs into PREFIX. It builds with Cargo's PROFILE, for the triple TARGET if given.
PREFIX = target/c
PROFILE = release
TARGET =
VERSION = $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
CARGO_TARGET_DIR ?= target
C_OUTPUT = $(CARGO_TARGET_DIR)/$(TARGET)/$(PROFILE:dev=debug)
# Selecting the core's example gives the features of `test-rust`, so its build of the core is reused.
C_SELECTION_dev = --package cascado-core --example detect

export VIRTUAL_ENV := $(abspath $(VENV))
export PYO3_PYTHON := $(abspath $(BIN)/python)
unexport CONDA_PREFIX

.PHONY: demo test test-rust test-python test-c test-neon lint docs build dev c c-header clean

demo: build
	$(BIN)/cascado demo

test: test-rust test-python

test-rust:
	cargo test --locked --package cascado-core --package cascado-capi
	cargo run --locked --quiet --package cascado-core --example detect -- \
		tests/fixtures/format-1-haar.json tests/fixtures/scene.png | grep -F '0.968 [82.6, 49.7, 135.3, 102.4]'

test-python: dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --durations 10

# Needs a C and a C++ compiler, pkg-config and valgrind.
test-c: c dev
	CASCADO_PREFIX=$(abspath $(PREFIX)) $(BIN)/pytest rust/capi/tests

# The core's tests on an emulated aarch64 processor. CONTRIBUTING.md names the tools.
test-neon: export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER ?= aarch64-linux-gnu-gcc
test-neon: export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER ?= qemu-aarch64 -L /usr/aarch64-linux-gnu
test-neon:
	cargo test --locked --package cascado-core --target aarch64-unknown-linux-gnu

# With --release, clippy reuses the macros that maturin has built. rustdoc's selection has the
# features of clippy's, so it reuses the checked dependencies.
lint: dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest cascado._core
	cargo fmt --check
	cargo clippy --locked --release --workspace --all-targets -- --deny warnings
	cargo clippy --locked --release --package cascado-capi --package cascado-core --no-default-features -- --deny warnings
	RUSTDOCFLAGS='--deny warnings' cargo doc --locked --release --no-deps --workspace --lib --examples

# A broken link, or a page that the navigation lacks, is an error.
docs: $(VENV)/dev-tools
	$(BIN)/sphinx-build --quiet --fail-on-warning docs target/site

build: $(VENV)/built

dev: $(VENV)/built $(VENV)/dev-tools

c:
	cargo build --locked --profile $(PROFILE) $(TARGET:%=--target %) --package cascado-capi --lib $(C_SELECTION_$(PROFILE))
	install -d $(PREFIX)/include $(PREFIX)/lib/pkgconfig
	install -m 644 rust/capi/include/cascado.h $(PREFIX)/include
	find $(C_OUTPUT) -maxdepth 1 -name 'libcascado.*' ! -name '*.d' -exec install {} $(PREFIX)/lib ';'
	sed 's/@VERSION@/$(VERSION)/' rust/capi/cascado.pc.in > $(PREFIX)/lib/pkgconfig/cascado.pc

# The header is committed, so that only this needs cbindgen. `test-c` compares the checksum.
c-header:
	cargo install --locked --debug --root target/tools cbindgen
	target/tools/bin/cbindgen --config rust/capi/cbindgen.toml --output rust/capi/include/cascado.h rust/capi/src/lib.rs
	printf '\n// Source checksum: %s\n' "$$(cat rust/capi/cbindgen.toml $(sort $(wildcard rust/capi/src/*.rs)) | cksum)" >> rust/capi/include/cascado.h

$(BIN)/maturin:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet "pip>=26" "maturin>=1.17,<2"

$(VENV)/built: pyproject.toml $(RUST_SOURCES) | $(BIN)/maturin
	$(BIN)/maturin develop --locked --extras demo
	touch $@

$(VENV)/dev-tools: pyproject.toml | $(BIN)/maturin
	$(BIN)/python -m pip install --quiet --group dev
	$(BIN)/python -m pip install --quiet --no-deps --group trackers
	touch $@

clean:
	rm -rf $(VENV) target cascado-demo python/cascado/_core*.so
