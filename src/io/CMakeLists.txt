find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)

fp4lab_add_sources(fp4lab
  declared_type.cpp placement.cpp text_cells.cpp text_table.cpp)
fp4lab_add_sources(fp4lab
  authorship.cpp
  checkpoint.cpp
  checksum.cpp
  child_process.cpp
  numbers.cpp
  folder.cpp
  gguf.cpp
  json.cpp
  json_parser.cpp
  listing.cpp
  mapped_file.cpp
  npy.cpp
  output_file.cpp
  pickle.cpp
  pickled_tensors.cpp
  pytorch.cpp
  quantized_format.cpp
  quantized_reader.cpp
  quantized_writer.cpp
  readers.cpp
  safetensors.cpp
  safetensors_writer.cpp
  shard_index.cpp
  stored_type.cpp
  torch_tensor.cpp
  utf8.cpp
  zip.cpp)
fp4lab_add_sources(fp4lab gguf_writer.cpp json_text.cpp output_folder.cpp)
# Apart from the readers, which the fuzzers link without the kernels.
fp4lab_add_sources(fp4lab dequantized_reader.cpp)
target_link_libraries(fp4lab PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json> ZLIB::ZLIB)
