// Loads, runs, times and profiles one target, in a process of its own.
#pragma once

#include "json.h"
#include "npy.h"
#include "options.h"

namespace vkd::runner {

struct Trial {
  std::string target;
  // One of the words that docs/deploying.md lists.
  std::string status = "pending";
  // For the report, so without paths, names or values.
  json::Fields fields;
  // For the terminal: what went wrong, in full.
  std::string complaint;
  vkd_status failure = VKD_OK;
  double median_seconds = 0;
  // Those of the first run, if that ended.
  std::optional<std::vector<npy::Array>> outputs;
};

// `options.target` names the target.
Trial try_target(const Options& options, const std::vector<npy::Array>& inputs);

}  // namespace vkd::runner
