# The build that pip runs: the computing part of the library, which then needs only headers, and its binding.
foreach(need fmt xsimd xtensor)
  find_package(${need} QUIET)
  if(NOT ${need}_FOUND)
    message(FATAL_ERROR "pairgrad needs the headers of ${need}. Install libfmt-dev, libxsimd-dev and libxtensor-dev "
                        "with apt, or fmt, xsimd and xtensor with conda.")
  endif()
endforeach()
find_package(Threads REQUIRED)
find_package(Python COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
if(NOT Python_FOUND)
  message(FATAL_ERROR "pairgrad needs Python's headers. Install python3-dev with apt.")
endif()
find_package(nanobind CONFIG REQUIRED)

set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(left_out "/(io|debug|custom|import|optim)/[^/]*$|/(blas|lapack|linear_algebra)\\.cpp$")
include(cmake/library.cmake)
target_sources(pairgrad PRIVATE python/without_blas.cpp)
target_link_libraries(pairgrad PUBLIC fmt::fmt-header-only PRIVATE xtensor Threads::Threads)

# nanobind uses stderr without including it, which fails with libc++. This reaches its own library too.
add_compile_options("SHELL:-include cstdio")
nanobind_add_module(_core STABLE_ABI NB_SUPPRESS_WARNINGS python/binding.cpp python/modules.cpp
                    python/operations.cpp)
target_link_libraries(_core PRIVATE pairgrad ${CMAKE_DL_LIBS})
pairgrad_warn(_core)
install(TARGETS _core LIBRARY DESTINATION pairgrad)
