name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      - name: Run every check, letting the lab make user namespaces and raise its priority
        run: |
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
          sudo prlimit --pid $$ --nice=30
          .ci/run

  portable:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      # With CI set, a missing irtt or Prometheus would be a failure.
      - run: CI='' go test ./...
        shell: bash

  lab:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      - name: Install the peers and netem
        run: |
          sudo apt-get update
          sudo DEBIAN_FRONTEND=noninteractive apt-get install -y irtt iperf3 "linux-modules-extra-$(uname -r)"
          sudo modprobe -a veth sch_netem sch_tbf
      - run: go build ./cmd/speedtest
      - name: Run every scenario on netem
        run: sudo nice -n -10 ./speedtest lab --all --backend netem
      - name: Show the summary
        if: always()
        run: cat target/interop-netem/*/summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: lab
          path: target/interop-netem
