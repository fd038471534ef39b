# A tag such as v0.1.0 makes a draft release. Started by hand, this only builds the archives.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  check:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - name: The tag is the package's version
        if: github.ref_type == 'tag'
        run: test "v$(cargo metadata --no-deps --format-version 1 | jq -r '.packages[0].version')" = "$GITHUB_REF_NAME"
      - uses: EmbarkStudios/cargo-deny-action@v2
      - run: rustup update stable
      - run: .ci/run

  build:
    strategy:
      matrix:
        include:
          - {target: x86_64-unknown-linux-musl, runner: ubuntu-24.04}
          - {target: aarch64-unknown-linux-musl, runner: ubuntu-24.04-arm}
          - {target: x86_64-apple-darwin, runner: macos-15-intel}
          - {target: aarch64-apple-darwin, runner: macos-15}
    runs-on: ${{ matrix.runner }}
    env:
      TARGET: ${{ matrix.target }}
      CARGO_PROFILE_RELEASE_STRIP: symbols
    steps:
      - uses: actions/checkout@v4
      - if: runner.os == 'Linux'
        run: |
          sudo apt-get update
          sudo apt-get install --yes musl-tools
          echo TARGET_CC=musl-gcc >> "$GITHUB_ENV"
      - run: rustup toolchain install stable --profile minimal --target "$TARGET"
      - run: cargo +stable build --release --locked --target "$TARGET"
      - name: Pack
        run: |
          mkdir -p archive/completions
          cp "target/$TARGET/release/importer" LICENSE README.md archive
          cd archive
          ln -s importer kubectl-importer
          ./kubectl-importer --version
          for shell in bash fish zsh; do
            ./importer completions "$shell" > "completions/importer.$shell"
          done
          tar -czf "../importer-$TARGET.tar.gz" importer kubectl-importer completions LICENSE README.md
          # Krew refuses an archive that has a link in it, and makes its own.
          tar -czf "../krew-$TARGET.tar.gz" importer LICENSE
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: "*.tar.gz"
          if-no-files-found: error

  publish:
    if: github.ref_type == 'tag'
    needs: [check, build]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: sha256sum -- *.tar.gz > SHA256SUMS
      - name: Write the Krew manifest
        run: .ci/krew-manifest "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" "$GITHUB_REF_NAME" > importer.yaml
      - run: >-
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes
          ./*.tar.gz SHA256SUMS importer.yaml mapping.schema.json
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
