add_executable(pairgrad-bench bench.cpp)
target_link_libraries(pairgrad-bench PRIVATE pairgrad::pairgrad CLI11::CLI11 nlohmann_json::nlohmann_json)
pairgrad_warn(pairgrad-bench)

foreach(name operations models)
  add_executable(pairgrad-${name} wide/${name}.cpp)
  target_link_libraries(pairgrad-${name} PRIVATE pairgrad::pairgrad)
  # Their time is spent in the library, so optimising them further would only slow the build.
  target_compile_options(pairgrad-${name} PRIVATE $<$<CONFIG:Release>:-O1>)
  pairgrad_warn(pairgrad-${name})
endforeach()

add_executable(pairgrad-plans wide/plans.cpp)
target_link_libraries(pairgrad-plans PRIVATE pairgrad::pairgrad)
target_compile_options(pairgrad-plans PRIVATE $<$<CONFIG:Release>:-O1>)
pairgrad_warn(pairgrad-plans)
