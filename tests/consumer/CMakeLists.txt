# A user's project. It gets pairgrad from an installation, or from -DPAIRGRAD_URL=<git URL> or -DPAIRGRAD_SOURCE=<folder>.
cmake_minimum_required(VERSION 3.22)
project(consumer CXX)

if(PAIRGRAD_URL)
  include(FetchContent)
  FetchContent_Declare(pairgrad GIT_REPOSITORY ${PAIRGRAD_URL} GIT_TAG main)
  FetchContent_MakeAvailable(pairgrad)
elseif(PAIRGRAD_SOURCE)
  add_subdirectory(${PAIRGRAD_SOURCE} pairgrad)
else()
  find_package(pairgrad 0.2 REQUIRED)
endif()

foreach(name first_module new_operation)
  add_executable(${name} ../../examples/${name}.cpp)
  target_link_libraries(${name} PRIVATE pairgrad::pairgrad)
endforeach()
