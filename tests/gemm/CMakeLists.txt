fp4lab_add_tests(gemm CONFORMANCE
  SOURCES conformance_test.cpp routes.cpp)
