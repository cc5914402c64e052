fp4lab_add_tests(cli
  SOURCES analyze_test.cpp check_test.cpp convert_test.cpp gemm_test.cpp inputs_test.cpp layer_test.cpp program.cpp
  LIBRARIES fp4lab_test_fixtures)
add_dependencies(test_cli fp4lab_cli)
set_source_files_properties(program.cpp PROPERTIES
  COMPILE_DEFINITIONS FP4LAB_BINARY_DIR="${PROJECT_BINARY_DIR}")
set_source_files_properties(layer_test.cpp PROPERTIES
  COMPILE_DEFINITIONS FP4LAB_SAMPLE="${PROJECT_SOURCE_DIR}/studies/data/smollm2-135m.safetensors")
