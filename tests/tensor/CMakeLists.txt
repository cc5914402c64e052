fp4lab_add_tests(tensor CONFORMANCE SOURCES scale_layout_test.cpp tensor_test.cpp)
