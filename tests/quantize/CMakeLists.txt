fp4lab_add_tests(quantize CONFORMANCE
  SOURCES conformance_test.cpp paths_test.cpp ../oracle/draws.cpp
  LIBRARIES fp4lab_oracle)
