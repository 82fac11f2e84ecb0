# Everything that colld builds with, from conda-forge. It needs neither root nor the host's packages:
#
#     micromamba create -y -f environment.yml
#     micromamba run -n colld make demo
name: colld
channels:
  - conda-forge
dependencies:
  - c-compiler
  - cxx-compiler # for nvcc, and for the PyTorch backend
  - binutils
  - make
  - libgrpc >=1.51
  - protobuf-c
  - libuv
  - openssl >=3
  - jansson
  - libsystemd0
  # for the tests
  - check
  - pkg-config
  - patchelf
  - python >=3.11
  - grpcio
  - protobuf
