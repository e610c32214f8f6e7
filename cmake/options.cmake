# Compiler options. All are private, so none reaches a user's targets.

function(pairgrad_warn target)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wpedantic $<$<BOOL:${PAIRGRAD_WERROR}>:-Werror>)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
    # GCC 12 raises these falsely, inside std::string and its own AVX-512 headers.
    target_compile_options(${target} PRIVATE -Wno-restrict -Wno-stringop-overflow -Wno-uninitialized -Wno-maybe-uninitialized)
  endif()
endfunction()

function(pairgrad_tune target)
  # A user's project that chose no build type still gets fast code.
  target_compile_options(${target} PRIVATE "$<$<CONFIG:>:-O3;-DNDEBUG>" -fno-math-errno -Wno-psabi
                                           -fmacro-prefix-map=${PROJECT_SOURCE_DIR}=pairgrad)
endfunction()

# Compiles the innermost loops for one instruction set, with the given options, into the library.
function(pairgrad_instruction_set set)
  set(target pairgrad-${set})
  add_library(${target} OBJECT ${vector_sources})
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON INTERPROCEDURAL_OPTIMIZATION OFF)
  target_compile_features(${target} PRIVATE cxx_std_20)
  target_compile_definitions(${target} PRIVATE PAIRGRAD_SET=${set})
  target_include_directories(${target} PRIVATE ${PROJECT_BINARY_DIR}/include)
  target_link_libraries(${target} PRIVATE xsimd)
  target_include_directories(${target} SYSTEM PRIVATE $<TARGET_PROPERTY:fmt::fmt,INTERFACE_INCLUDE_DIRECTORIES>)
  pairgrad_warn(${target})
  pairgrad_tune(${target})
  # GCC would otherwise undo the interleaving of independent chains of arithmetic.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fno-tree-ter>)
  if(ARGN)
    # In every build type, so that no function with these instructions is left for the linker to share.
    target_compile_options(${target} PRIVATE ${ARGN} -O3 -fno-lto)
    # Tuning for Zen, as under -march=native, makes GCC load a product's factors again for each multiplication.
    target_compile_options(${target} PRIVATE -mtune=generic)
  endif()
  target_sources(pairgrad PRIVATE $<TARGET_OBJECTS:${target}>)
endfunction()
