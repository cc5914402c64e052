fp4lab_add_tests(report SOURCES report_test.cpp)
