fp4lab_add_tests(calibrate
  SOURCES edges_test.cpp extended_test.cpp kept_test.cpp layers.cpp method_test.cpp product_test.cpp
    schemes_test.cpp textbook_test.cpp
  LIBRARIES fp4lab_test_draws fp4lab_test_fixtures Eigen3::Eigen)
