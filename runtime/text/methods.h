// Calls a module's methods by their names, through the core's C API.
#pragma once

#include <initializer_list>

#include "description.h"

namespace vkd::language {

// Throws the core's failure.
void require_ok(vkd_status status);

// Dense, in the caller's memory.
vkd_tensor tensor_of(vkd_dtype dtype, const void* data, std::initializer_list<size_t> shape);

struct Methods {
  // `result` gets the elements of the method's one output.
  void run(const char* name, std::initializer_list<vkd_tensor> inputs) const;
  void run(const char* name, std::initializer_list<vkd_tensor> inputs,
           std::vector<int64_t>& result) const;
  void run(const char* name, std::initializer_list<vkd_tensor> inputs,
           std::vector<float>& result) const;
  // Of a method whose output is one int64.
  int64_t number(const char* name, std::initializer_list<vkd_tensor> inputs) const;

  vkd_module* module = nullptr;
  int (*should_stop)(void* user) = nullptr;
  void* user = nullptr;
};

}  // namespace vkd::language
