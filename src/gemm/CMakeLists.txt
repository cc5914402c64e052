find_package(Eigen3 REQUIRED NO_MODULE)

target_sources(fp4lab PRIVATE reference_product.cpp)
# Headers only, so users of the installed library do not need them.
get_target_property(eigen_headers Eigen3::Eigen INTERFACE_INCLUDE_DIRECTORIES)
target_include_directories(fp4lab SYSTEM PRIVATE ${eigen_headers})
