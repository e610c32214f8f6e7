add_executable(pairgrad-bench bench.cpp)
target_link_libraries(pairgrad-bench PRIVATE pairgrad::pairgrad CLI11::CLI11 nlohmann_json::nlohmann_json)
pairgrad_warn(pairgrad-bench)
