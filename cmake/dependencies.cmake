# What a program that links pairgrad needs. The installed package includes this file too.
find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(xtensor REQUIRED)
# Debian's CMake package for libzip fails unless its command-line tools are installed.
find_package(PkgConfig REQUIRED)
pkg_check_modules(pairgrad_libzip REQUIRED IMPORTED_TARGET libzip)
pkg_check_modules(pairgrad_openblas REQUIRED IMPORTED_TARGET openblas)
