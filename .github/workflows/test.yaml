name: Test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

concurrency:
  group: test-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      # The real node needs root on Debian, so its tests are skipped here. `.ci/run` requires them.
      - run: scripts/test --no-fail-fast
      - name: Check for advisories
        run: PATH=$(scripts/tools)/bin:$PATH cargo deny check advisories

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - run: docker build --tag startline .
      - run: docker run --rm --read-only --cap-drop ALL startline --version
