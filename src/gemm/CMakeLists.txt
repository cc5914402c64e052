find_package(Boost 1.74 REQUIRED CONFIG)
find_package(Eigen3 REQUIRED NO_MODULE)

target_sources(fp4lab PRIVATE
  alpha.cpp exact.cpp fp32_kernel.cpp gemm.cpp group_kernel.cpp instruction.cpp multiply.cpp
  operand.cpp plain_steps.cpp problem.cpp product_kernel.cpp reference_product.cpp tile.cpp
  simd/fp32.cpp simd/groups.cpp simd/products.cpp)
# Both are only headers, which users of the installed library then do not need.
target_link_libraries(fp4lab PRIVATE
  $<BUILD_INTERFACE:Boost::headers> $<BUILD_INTERFACE:Eigen3::Eigen>)
