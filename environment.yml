name: pairgrad
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cxx-compiler
  - cmake
  - ninja
  - pkg-config
  - xtensor
  - xtensor-blas
  - openblas
  - xsimd
  - fmt
  - nlohmann_json
  - libzip
  - doctest
  - cli11
  - gemmi
  - zlib
  - pango
  # What pkg-config wants beside Pango
  - expat
  - freetype
  - glib
  - xorg-xorgproto
