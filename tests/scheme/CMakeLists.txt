fp4lab_add_tests(scheme SOURCES scheme_test.cpp LIBRARIES fp4lab_test_draws)
