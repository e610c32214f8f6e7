# Compiler options. All are private, so none reaches a user's targets.
include(CheckCXXCompilerFlag)

function(pairgrad_warn target)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wpedantic $<$<BOOL:${PAIRGRAD_WERROR}>:-Werror>)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
    # GCC 12 raises these falsely, inside std::string and its own AVX-512 headers.
    target_compile_options(${target} PRIVATE -Wno-restrict -Wno-uninitialized -Wno-maybe-uninitialized)
  endif()
endfunction()

function(pairgrad_tune target)
  # A user's project that chose no build type still gets fast kernels.
  target_compile_options(${target} PRIVATE $<$<CONFIG:>:-O3> -fno-math-errno -Wno-psabi
                                           -fmacro-prefix-map=${PROJECT_SOURCE_DIR}=pairgrad)
  if(PAIRGRAD_CPU STREQUAL "native")
    check_cxx_compiler_flag(-march=native PAIRGRAD_HAS_MARCH_NATIVE)
    target_compile_options(${target} PRIVATE $<$<BOOL:${PAIRGRAD_HAS_MARCH_NATIVE}>:-march=native>)
  elseif(NOT PAIRGRAD_CPU STREQUAL "portable")
    target_compile_options(${target} PRIVATE -march=${PAIRGRAD_CPU})
  endif()
endfunction()
