file(GLOB lessons CONFIGURE_DEPENDS *.cpp)
foreach(source ${lessons})
  get_filename_component(name ${source} NAME_WE)
  add_executable(example-${name} ${source})
  target_link_libraries(example-${name} PRIVATE pairgrad::pairgrad)
  # Their time is spent in the library, so optimising them would only slow the build.
  target_compile_options(example-${name} PRIVATE -O0)
  pairgrad_warn(example-${name})
endforeach()

add_subdirectory(distogram)
