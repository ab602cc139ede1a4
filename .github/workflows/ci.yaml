name: CI

on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 75
    steps:
      - uses: actions/checkout@v4
        with:
          # The upgrade test builds the last release.
          fetch-depth: 0
      - run: rustup toolchain install 1.95 --profile default && rustup default 1.95
      - uses: Swatinem/rust-cache@v2
      - uses: mamba-org/setup-micromamba@v2
      # Real nodes need root, and with cgroup v2 a scope of their own.
      - run: >-
          sudo --preserve-env systemd-run --scope --unit=berth --property=Delegate=yes
          env "PATH=$PATH" "HOME=$HOME" .ci/run

  build:
    if: github.ref_type == 'tag'
    needs: test
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    env:
      ARCH: ${{ matrix.arch }}
      TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - name: Build and push this architecture's images
        run: |
          image="ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}"
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
          docker build --file deploy/Dockerfile --tag "$image-$ARCH" .
          docker build --file deploy/Dockerfile --tag "$image-nginx-$ARCH" --target nginx .
          docker push "$image-$ARCH"
          docker push "$image-nginx-$ARCH"
          docker cp "$(docker create "$image-$ARCH"):/usr/local/bin/berth" berth
          tar --create --gzip --file "berth-linux-$ARCH.tar.gz" berth LICENSE
      - uses: actions/upload-artifact@v4
        with:
          name: berth-${{ matrix.arch }}
          path: berth-linux-*.tar.gz

  release:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - uses: azure/setup-helm@v4
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - name: Publish the images, the chart and the binaries
        run: |
          repository="ghcr.io/${GITHUB_REPOSITORY,,}"
          version="${GITHUB_REF_NAME#v}"
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$GH_TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$GH_TOKEN"
          for image in "$repository:$version" "$repository:$version-nginx"; do
            docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
          done
          sed --in-place "s|repository: berth|repository: $repository|" deploy/chart/values.yaml
          helm package deploy/chart --version "$version" --app-version "$version" --destination dist
          helm push "dist/berth-$version.tgz" "oci://$repository/charts"
          helm template berth "dist/berth-$version.tgz" --namespace berth-system --kube-version 1.34.0 > dist/berth.yaml
          (cd dist && sha256sum -- berth* > SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --generate-notes dist/*
