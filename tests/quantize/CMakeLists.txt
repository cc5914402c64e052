fp4lab_add_tests(quantize CONFORMANCE
  SOURCES all_inputs_test.cpp behaviour_test.cpp conformance_test.cpp extended_test.cpp
    panels_test.cpp paths_test.cpp search_test.cpp shortcut_test.cpp thresholds_test.cpp
  LIBRARIES fp4lab_test_draws)
