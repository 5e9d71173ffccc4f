// The runner's inputs and outputs on disk. Paths are UTF-8.
#pragma once

#include <filesystem>

#include "npy.h"

namespace vkd::runner {

npy::Array read_array(const std::string& path);

// Writes output_0.npy and so on, or KEY.npy for one that has a key: all of them, or else the folder
// stays as it was.
void write_arrays(const std::vector<npy::Array>& arrays, const std::string& folder,
                  const std::vector<std::string>& keys = {});

// A text file that is kept at PATH.partial until it is published, and removed if it never is.
class Draft {
 public:
  explicit Draft(const std::string& path);
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft();

  void write(const std::string& text) const;
  void publish() const;

 private:
  const std::filesystem::path path_, partial_;
};

}  // namespace vkd::runner
