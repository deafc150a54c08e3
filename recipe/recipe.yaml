# For rattler-build: `make conda-package`.
context:
  version: 0.2.0

package:
  name: kilncache
  version: ${{ version }}

source:
  path: ..

build:
  script:
    # Both installs share one cargo build.
    - export OPTIONS="-DKILN_CARGO_TARGET_DIR=$SRC_DIR/cargo -DCMAKE_INSTALL_LIBDIR=lib"
    - cmake -S . -B out -G Ninja $CMAKE_ARGS $OPTIONS
    - cmake --build out
    - cmake --install out --prefix "$PREFIX"
    # conda-forge's nanobind and scikit-build-core are older than pyproject.toml asks for, so pip fetches them.
    - unset PIP_NO_INDEX PIP_NO_DEPENDENCIES PIP_NO_BUILD_ISOLATION
    - CMAKE_ARGS="$CMAKE_ARGS $OPTIONS" $PYTHON -m pip install --no-deps .

requirements:
  build:
    - ${{ compiler('c') }}
    - ${{ compiler('cxx') }}
    - if: linux
      then: sysroot_${{ target_platform }} 2.28.*
    - cmake >=3.22
    - ninja
    - rust >=1.89
  host:
    - pip
    - python
  run:
    - python
  run_exports:
    - ${{ pin_subpackage('kilncache', upper_bound='x') }}

tests:
  - python:
      imports: [kilncache]
      pip_check: false
  - script:
      - kilncache doctor store
      - test -f "$PREFIX/lib/cmake/kilncache/kilncacheConfig.cmake"
      - if: linux
        then: python -m kilncache --pjrt-plugin

about:
  summary: The cache that an ML framework puts in front of its compiler
  license: MIT OR Apache-2.0
  license_file: [LICENSE-APACHE, LICENSE-MIT]
