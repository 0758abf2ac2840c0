name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - run: .ci/run

  # `.ci/run` tests a development build of the library, and only the header's checksum.
  c-library:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - run: sudo apt-get update && sudo apt-get install --yes valgrind
      - run: make c-header && git diff --exit-code
      - run: make test-c

  neon:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    env:
      # The workspace's `rust-version`, so this job also shows that it is enough.
      RUSTUP_TOOLCHAIN: "1.100"
    steps:
      - uses: actions/checkout@v6
      - name: Install the cross toolchain and the emulator
        run: |
          sudo apt-get update
          sudo apt-get install --yes gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
          rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target aarch64-unknown-linux-gnu
      - run: make test-neon
