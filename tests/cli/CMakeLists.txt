fp4lab_add_tests(cli
  SOURCES analyze_test.cpp check_test.cpp convert_test.cpp gemm_test.cpp gpu_test.cpp
    inputs_test.cpp layer_test.cpp long_run_test.cpp outputs_test.cpp program.cpp run_test.cpp
    study_test.cpp
  LIBRARIES fp4lab_test_fixtures)
add_dependencies(test_cli fp4lab_cli)

if(TARGET fp4lab_mpi AND MPIEXEC_EXECUTABLE)
  add_dependencies(test_cli fp4lab_mpi)
  add_test(NAME cli_mpi COMMAND test_cli "[mpi]")
  set_tests_properties(cli_mpi PROPERTIES ENVIRONMENT FP4LAB_MPIEXEC=${MPIEXEC_EXECUTABLE})
else()
  add_test(NAME cli_mpi COMMAND sh -c "echo fp4lab-mpi is not built; exit 77")
  set_tests_properties(cli_mpi PROPERTIES SKIP_RETURN_CODE 77)
endif()
