name: tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { script: run, python: "3.11" }
          - { script: oldest, python: "3.11" }
          - { script: sanitize, python: "3.11" }
          - { script: scikit-learn, python: "3.14" }
          - { script: free-threaded, python: "3.14t" }
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: bash .ci/${{ matrix.script }}
        env:
          PYTHON: python
