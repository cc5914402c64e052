fp4lab_add_tests(faulty
  SOURCES correct_test.cpp faults_test.cpp gemm_test.cpp inputs.cpp multiplier.cpp quantizer.cpp)
set_source_files_properties(inputs.cpp PROPERTIES
  COMPILE_DEFINITIONS FP4LAB_SAMPLE="${PROJECT_SOURCE_DIR}/studies/data/smollm2-135m.safetensors")
