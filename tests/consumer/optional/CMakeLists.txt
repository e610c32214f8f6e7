# Configured where pkg-config finds nothing.
cmake_minimum_required(VERSION 3.22)
project(optional CXX)
find_package(pairgrad QUIET)
if(pairgrad_FOUND OR NOT pairgrad_NOT_FOUND_MESSAGE MATCHES "libzip")
  message(FATAL_ERROR "pairgrad should be reported as not found, for want of libzip")
endif()
