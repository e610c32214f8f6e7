find_package(doctest REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp framework/*.cpp modules/*.cpp optim/*.cpp)
add_executable(pairgrad-tests ${sources})
target_link_libraries(pairgrad-tests PRIVATE pairgrad::pairgrad doctest::doctest nlohmann_json::nlohmann_json)
target_compile_definitions(pairgrad-tests PRIVATE PAIRGRAD_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data"
                                                  DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
# The tests spend their time in the library, so optimising them would only slow the build.
target_compile_options(pairgrad-tests PRIVATE -O0)
target_precompile_headers(pairgrad-tests PRIVATE support.hpp)
set_source_files_properties(main.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
pairgrad_warn(pairgrad-tests)
add_test(NAME library COMMAND pairgrad-tests)
