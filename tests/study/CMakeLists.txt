fp4lab_add_tests(study SOURCES attribution_test.cpp synthetic_test.cpp)
