fp4lab_add_tests(check CONFORMANCE
  SOURCES dumps_test.cpp products_test.cpp systematic_test.cpp verdicts_test.cpp
  LIBRARIES nlohmann_json::nlohmann_json)
