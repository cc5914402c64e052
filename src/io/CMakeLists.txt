find_package(nlohmann_json REQUIRED)

target_sources(fp4lab PRIVATE
  checkpoint.cpp
  folder.cpp
  integers.cpp
  json.cpp
  json_parser.cpp
  mapped_file.cpp
  npy.cpp
  output_file.cpp
  quantized_format.cpp
  quantized_reader.cpp
  quantized_writer.cpp
  readers.cpp
  safetensors.cpp
  safetensors_writer.cpp
  shard_index.cpp
  stored_type.cpp
  utf8.cpp)
target_link_libraries(fp4lab PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
