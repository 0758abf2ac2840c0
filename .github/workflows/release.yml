# Builds and checks the wheels and the source package. For a tag, it drafts a release with them.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  MATURIN: maturin[zig]>=1.17,<2

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        include:
          # Zig links against an old glibc, so no container is needed.
          - { runner: ubuntu-24.04, options: --zig --compatibility manylinux2014 }
          - { runner: ubuntu-24.04-arm, options: --zig --compatibility manylinux2014 }
          - { runner: macos-15 }
          - { runner: macos-15-intel }
          - { runner: windows-2025 }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - run: python -m pip install "$MATURIN" abi3audit
      - run: cargo test --locked --package cascado-core
      - run: maturin build --release --locked --out dist ${{ matrix.options }}
      - run: abi3audit --strict dist/*.whl
      - run: python .ci/check_install.py dist/*.whl
      - name: Check on a CPU without AVX
        if: matrix.runner == 'ubuntu-24.04'
        run: |
          sudo apt-get update
          sudo apt-get install --yes qemu-user
          python .ci/check_install.py dist/*.whl --emulator "qemu-x86_64 -cpu Nehalem" --level sse4.2
      - uses: actions/upload-artifact@v6
        with:
          name: wheel-${{ matrix.runner }}
          path: dist
          if-no-files-found: error

  source:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - run: python -m pip install "$MATURIN"
      - run: maturin sdist --out dist
      - name: Check that the tag names this version
        if: github.ref_type == 'tag'
        run: ls "dist/cascado-${GITHUB_REF_NAME#v}.tar.gz"
      - run: python .ci/check_install.py dist/*.tar.gz
      - uses: actions/upload-artifact@v6
        with:
          name: source
          path: dist
          if-no-files-found: error

  draft:
    if: github.ref_type == 'tag'
    needs: [wheel, source]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v7
        with:
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" dist/* --draft --verify-tag --title "$GITHUB_REF_NAME"
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
