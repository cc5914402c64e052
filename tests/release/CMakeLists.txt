# It needs no test framework, so that a cross-compiler can build it.
add_executable(checksum checksum.cpp ../support/targets.cpp)
fp4lab_compile_options(checksum)
target_include_directories(checksum PRIVATE ..)
target_link_libraries(checksum PRIVATE fp4lab hwy::hwy OpenMP::OpenMP_CXX)
# The oracle's tests show that the bits are right. This shows that they have not moved.
file(STRINGS checksum.txt released)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS checksum.txt)
add_test(NAME same_bits COMMAND checksum $<$<CONFIG:Debug>:--brief>)
set_tests_properties(same_bits PROPERTIES PASS_REGULAR_EXPRESSION ${released})

if(FP4LAB_INSTALL AND NOT FP4LAB_SANITIZE AND NOT CMAKE_CROSSCOMPILING)
  add_test(NAME installed_package COMMAND ${CMAKE_COMMAND}
    -DBUILD=${PROJECT_BINARY_DIR} -DWORK=${CMAKE_CURRENT_BINARY_DIR}/installed
    -DCOMPILER=${CMAKE_CXX_COMPILER} -DGENERATOR=${CMAKE_GENERATOR}
    -P ${CMAKE_CURRENT_SOURCE_DIR}/installed_package.cmake)
endif()
