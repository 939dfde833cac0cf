# A tag such as v1.2.3 builds, tests and publishes the archives and the wheels.
name: release
on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          - { arch: x86_64, runner: ubuntu-24.04 }
          - { arch: aarch64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    # An old glibc, so that the binary runs on RHEL 8, Ubuntu 20.04 and later. A static one could
    # not load NVML.
    container: quay.io/pypa/manylinux_2_28_${{ matrix.arch }}
    env:
      PYTHON: /opt/python/cp312-cp312/bin/python
    steps:
      - uses: actions/checkout@v4
      - name: Install Rust
        run: |
          version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
          curl -fsS https://sh.rustup.rs | sh -s -- -y --profile minimal --default-toolchain "$version"
          echo "$HOME/.cargo/bin" >>"$GITHUB_PATH"
      - run: cargo test --locked
      - name: Run the serial tests that need neither Chromium nor llama.cpp
        run: |
          cargo test --locked --test cli -- --ignored --test-threads 1 --skip page:: --skip real::
      - name: Build the binary and its wheel
        run: |
          "$PYTHON" -m venv /tmp/tools
          /tmp/tools/bin/pip install maturin==1.17.3
          /tmp/tools/bin/maturin build --compatibility manylinux_2_28 --out dist
      - run: scripts/try-install.sh wheel dist/*.whl
      - name: Check the tag
        run: test "$(target/dist/inferload --version)" = "inferload ${GITHUB_REF_NAME#v}"
      - run: scripts/package.sh target/dist/inferload 2.28
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: |
            dist/*.tar.gz*
            dist/*.whl

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --generate-notes ./*.tar.gz* ./*.whl
        env:
          GH_TOKEN: ${{ github.token }}
