# What the frameworks' layers are held to.
add_executable(layer_reference layer_reference.cpp)
fp4lab_compile_options(layer_reference)
target_link_libraries(layer_reference PRIVATE fp4lab)
