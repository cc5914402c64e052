fp4lab_add_tests(analysis
  SOURCES analyze_test.cpp detail_sums_test.cpp detail_test.cpp explain_test.cpp published_test.cpp
  LIBRARIES fp4lab_test_draws)
