find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)

target_sources(fp4lab PRIVATE
  checkpoint.cpp
  declared_type.cpp
  folder.cpp
  gguf.cpp
  gguf_types.cpp
  integers.cpp
  json.cpp
  json_parser.cpp
  mapped_file.cpp
  npy.cpp
  npz.cpp
  output_file.cpp
  pickle.cpp
  pickled_arrays.cpp
  pickled_tensors.cpp
  placement.cpp
  pytorch.cpp
  quantized_format.cpp
  quantized_reader.cpp
  quantized_writer.cpp
  readers.cpp
  safetensors.cpp
  safetensors_writer.cpp
  shard_index.cpp
  stored_type.cpp
  text_cells.cpp
  text_table.cpp
  torch_tensor.cpp
  utf8.cpp
  zip.cpp)
target_link_libraries(fp4lab PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json> ZLIB::ZLIB)
add_subdirectory(packed)
