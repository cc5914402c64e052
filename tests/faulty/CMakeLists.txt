fp4lab_add_tests(faulty
  SOURCES correct_test.cpp faults_test.cpp gemm_test.cpp inputs.cpp multiplier.cpp quantizer.cpp)
