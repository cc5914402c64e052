fp4lab_add_tests(recipe
  SOURCES fp32_norm_test.cpp layer_test.cpp output_sums_test.cpp passes_test.cpp plan_test.cpp
    recipe_test.cpp
  LIBRARIES fp4lab_test_fixtures)
