pkg_check_modules(pangocairo REQUIRED IMPORTED_TARGET pangocairo)
find_package(ZLIB REQUIRED)

# Apart, and as C++17, which is all that clang-tidy can parse gemmi 0.5 as.
add_library(distogram-structure OBJECT atoms.cpp structure.cpp)
target_compile_features(distogram-structure PRIVATE cxx_std_17)
target_link_libraries(distogram-structure PUBLIC ZLIB::ZLIB)
# gemmi is a compiled library from version 0.6 on, and only headers before.
find_package(gemmi CONFIG QUIET)
if(TARGET gemmi::gemmi_cpp)
  target_link_libraries(distogram-structure PUBLIC gemmi::gemmi_cpp)
else()
  find_path(GEMMI_INCLUDE_DIR gemmi/model.hpp REQUIRED)
  target_include_directories(distogram-structure SYSTEM PRIVATE ${GEMMI_INCLUDE_DIR})
endif()

add_executable(pairgrad-distogram canvas.cpp commands.cpp dataset.cpp figure.cpp generate.cpp main.cpp model.cpp task.cpp trace.cpp
                                  training.cpp)
target_link_libraries(pairgrad-distogram PRIVATE pairgrad::pairgrad distogram-structure CLI11::CLI11 PkgConfig::pangocairo)
foreach(target distogram-structure pairgrad-distogram)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
  pairgrad_warn(${target})
endforeach()
