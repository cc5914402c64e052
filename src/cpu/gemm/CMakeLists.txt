find_package(Eigen3 REQUIRED NO_MODULE)

fp4lab_add_sources(fp4lab
  described.cpp fp32_kernel.cpp group_kernel.cpp multiply.cpp operand.cpp
  plain_steps.cpp problem.cpp product_kernel.cpp)
target_sources(fp4lab PRIVATE
  exact.cpp reference_product.cpp
  simd/factor_packing.cpp simd/fp32.cpp simd/group_packing.cpp simd/groups.cpp simd/late_addend.cpp
  simd/narrow_products.cpp simd/outputs.cpp simd/products.cpp)
# It is only headers, which users of the installed library then do not need.
target_link_libraries(fp4lab PRIVATE $<BUILD_INTERFACE:Eigen3::Eigen>)
target_sources(fp4lab PRIVATE simd/reference.cpp)
