name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-latest
    container: python:3.14-bookworm
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with: {init-shell: none, micromamba-binary-path: /usr/local/bin/micromamba}
      - run: make --jobs 2 install tools
      - run: make test
        env: {SOYOPS_REQUIRE_TOOLS: "1", SOYOPS_TEST_FIXTURES: /tmp/fixtures}
      - run: tar --create --gzip --hard-dereference --exclude=pipeline --file fixtures.tar.gz --directory /tmp fixtures
      - uses: actions/upload-artifact@v4
        with: {name: fixtures, path: fixtures.tar.gz, retention-days: 1}

  windows:
    needs: linux
    runs-on: windows-latest
    timeout-minutes: 45
    env: {PYTHONUTF8: "1"}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version-file: .python-version}
      - run: pip install --constraint requirements.txt ".[dev]"
      - uses: actions/download-artifact@v4
        with: {name: fixtures}
      - run: python -m tarfile --extract fixtures.tar.gz build
      - run: pytest tests/data tests/test_images.py tests/test_inference.py tests/test_answers.py tests/test_stored.py
        env: {SOYOPS_TEST_FIXTURES: "${{ github.workspace }}/build/fixtures"}
