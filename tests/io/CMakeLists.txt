add_library(fp4lab_test_fixtures STATIC fixtures.cpp)
fp4lab_compile_options(fp4lab_test_fixtures)
target_link_libraries(fp4lab_test_fixtures PUBLIC fp4lab_test_support)

fp4lab_add_tests(io CONFORMANCE
  SOURCES folders_test.cpp pieces_test.cpp reading_test.cpp saved_test.cpp text_test.cpp
    writing_test.cpp
  LIBRARIES fp4lab_test_draws fp4lab_test_fixtures)
