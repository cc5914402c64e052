fp4lab_add_tests(gemm CONFORMANCE
  SOURCES conformance_test.cpp examples_test.cpp factor_bounds_test.cpp fp4_bounds_test.cpp hostile.cpp
    interface_test.cpp models_test.cpp reference_test.cpp routes.cpp
  LIBRARIES fp4lab_test_draws)
