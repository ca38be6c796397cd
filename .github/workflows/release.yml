name: Release

on:
  push:
    tags: ["v[0-9]*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          # The oldest runners, since a program needs the C library that it was built on, or a later one.
          - { runner: ubuntu-22.04, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-22.04-arm, target: aarch64-unknown-linux-gnu }
          - { runner: macos-15-intel, target: x86_64-apple-darwin }
          - { runner: macos-15, target: aarch64-apple-darwin }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    env:
      RUSTUP_TOOLCHAIN: "1.95"
      NAME: foxden-${{ matrix.target }}
      # Or the runner's own copies would be linked, and users lack them.
      LIBZ_SYS_STATIC: "1"
      PKG_CONFIG: "false"
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo build --locked --release
      - name: Try it
        run: |
          test "$(target/release/foxden --version)" = "foxden ${GITHUB_REF_NAME#v}"
          target/release/foxden demo
      - name: Pack it
        run: |
          mkdir "$NAME"
          cp -R target/release/foxden LICENSE README.md CHANGELOG.md docs "$NAME"
          "$NAME/foxden" man "$NAME/man"
          tar -czf "$NAME.tar.gz" "$NAME"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ env.NAME }}
          path: ${{ env.NAME }}.tar.gz
          if-no-files-found: error

  wsl:
    needs: build
    runs-on: windows-2025
    timeout-minutes: 30
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: foxden-x86_64-unknown-linux-gnu
      - uses: Vampire/setup-wsl@v6
        with:
          distribution: Ubuntu-24.04
          additional-packages: git python3
      - shell: wsl-bash {0}
        run: |
          tar -xzf foxden-*.tar.gz -C ~ --strip-components 1
          cd ~ && ./foxden demo

  draft:
    needs: [build, wsl]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    env:
      GH_TOKEN: ${{ github.token }}
      GH_REPO: ${{ github.repository }}
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - run: sha256sum foxden-*.tar.gz > SHA256SUMS
      - run: >-
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --notes "CHANGELOG.md, in each archive, says what is new."
          foxden-*.tar.gz SHA256SUMS
