# What `make wheel` builds with. The C library of the sysroot is the oldest that the wheel runs on.
channels:
  - conda-forge
dependencies:
  - sysroot_linux-64 =2.28
  - gcc =14
  - gxx =14 # for nvcc
  - conda-gcc-specs
  - binutils
  - libgrpc >=1.51
  - protobuf-c
  - libuv
  - openssl >=3
  - jansson
  - libsystemd0
  - ucx # only its headers
