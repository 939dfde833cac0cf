# A tag such as v1.2.3 builds, tests and publishes the binaries.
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
    steps:
      - uses: actions/checkout@v4
      - name: Install Rust
        run: |
          version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
          curl -fsS https://sh.rustup.rs | sh -s -- -y --profile minimal --default-toolchain "$version"
          echo "$HOME/.cargo/bin" >>"$GITHUB_PATH"
      - run: cargo test --locked
      - run: cargo build --profile dist --locked
      - name: Check the tag
        run: test "$(target/dist/inferload --version)" = "inferload ${GITHUB_REF_NAME#v}"
      - run: scripts/package.sh target/dist/inferload 2.28
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: dist/*.tar.gz*

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --generate-notes ./*.tar.gz*
        env:
          GH_TOKEN: ${{ github.token }}
