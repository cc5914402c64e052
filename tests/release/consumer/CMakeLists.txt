# A project of its own, which takes fp4lab in any of the three ways.
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES CXX)

if(FROM_FOLDER)
  add_subdirectory(${FROM_FOLDER} fp4lab EXCLUDE_FROM_ALL)
elseif(FROM_GIT)
  include(FetchContent)
  FetchContent_Declare(fp4lab GIT_REPOSITORY ${FROM_GIT} GIT_TAG HEAD)
  FetchContent_MakeAvailable(fp4lab)
else()
  find_package(fp4lab 0.1 REQUIRED)
endif()

add_executable(consumer main.cpp)
target_link_libraries(consumer PRIVATE fp4lab::fp4lab)
