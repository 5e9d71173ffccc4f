#include "device_report.h"

#include <algorithm>
#include <cstdio>

#include "api/sized.h"
#include "error.h"
#include "files.h"
#include "isolation.h"
#include "session.h"
#include "trial.h"

namespace vkd::runner {
namespace {

struct DeviceReport {
  std::string device_index, device_name;
  json::Value device, default_target = json::kNull, reference = json::kNull;
  std::vector<Trial> trials;
};

json::Value device_of(const vkd_survey& survey) {
  constexpr const char* kTypes[] = {"other", "integrated GPU", "discrete GPU", "virtual GPU",
                                    "software"};
  const auto type = static_cast<size_t>(survey.device->type);
  json::Fields properties;
  for (size_t i = 0; i < survey.property_count; ++i) {
    properties.emplace_back(survey.property_names[i], concat(survey.property_values[i]));
  }
  std::vector<json::Value> extensions;
  for (size_t i = 0; i < survey.extension_count; ++i)
    extensions.push_back(json::quoted(survey.extensions[i]));
  return json::object({{"name", json::quoted(survey.device->name)},
                       {"driver", json::quoted(survey.device->driver)},
                       {"type", json::quoted(kTypes[type < std::size(kTypes) ? type : 0])},
                       {"device_id", concat(survey.device_id)},
                       {"properties", json::object(properties)},
                       {"extensions", json::array(extensions)}});
}

void send_survey(void* user, const vkd_survey* survey) {
  const Send& send = *static_cast<const Send*>(user);
  send({"index", concat(survey->device->index)});
  send({"name", survey->device->name});
  send({"device", device_of(*survey)});
  if (survey->default_target) send({"default", json::quoted(survey->default_target)});
  for (size_t i = 0; i < survey->target_count; ++i) {
    send({"target", survey->targets[i]});
    if (survey->obstacles[i]) send({"obstacle", survey->obstacles[i]});
  }
}

// In a child too, so that the later ones inherit no driver.
DeviceReport survey_device(const Options& options) {
  const auto work = [&](Send send) {
    auto load = sized<vkd_load_options>();
    load.device = options.device ? options.device->c_str() : nullptr;
    if (vkd_survey_file(options.model->c_str(), &load, send_survey, &send) != VKD_OK) {
      send({"error", vkd_last_error()});
    }
  };
  const Outcome outcome = run_isolated(work, options.patience);
  if (outcome.ending != Ending::kFinished) {
    throw std::runtime_error("the driver could not list its devices: " +
                             describe_ending(outcome, options.patience));
  }
  DeviceReport report;
  for (const auto& [kind, body] : outcome.messages) {
    if (kind == "error") throw std::runtime_error(body);
    if (kind == "index") report.device_index = body;
    if (kind == "name") report.device_name = body;
    if (kind == "device") report.device = body;
    if (kind == "default") report.default_target = body;
    if (kind == "target") report.trials.emplace_back().target = body;
    if (kind != "obstacle") continue;
    report.trials.back().status = "unfit";
    report.trials.back().complaint = body;
    report.trials.back().fields = {{"reason", json::quoted(body)}};
  }
  return report;
}

void keep_only(std::vector<Trial>& trials, const std::string& target) {
  std::string known;
  for (const Trial& trial : trials) {
    if (trial.target == target) {
      trials = std::vector{trial};
      return;
    }
    list_item(known, trial.target);
  }
  throw std::runtime_error(concat("the program has no target '", target, "'; it has ", known));
}

// Inputs that no target takes are the caller's mistake, and say nothing of the device.
void require_accepted_inputs(const std::vector<Trial>& trials, bool are_made_up) {
  const Trial* refusal = nullptr;
  for (const Trial& trial : trials) {
    if (trial.outputs) return;
    if (trial.failure == VKD_INVALID_INPUT) refusal = &trial;
  }
  if (!refusal) return;
  throw std::runtime_error(
      (are_made_up ? "the model refuses made-up inputs, so it needs --input: " : "") +
      refusal->complaint);
}

// The target that the most others agree with. A tie goes to the later, and so to `portable`.
const Trial* consensus(const std::vector<Trial>& trials, Tolerance tolerance) {
  const Trial* best = nullptr;
  std::pair<long, bool> best_score;
  for (const Trial& candidate : trials) {
    if (!candidate.outputs) continue;
    const auto agrees = [&](const Trial& other) {
      return other.outputs && compare_all(*other.outputs, *candidate.outputs, tolerance).matches;
    };
    const std::pair<long, bool> score{std::count_if(trials.begin(), trials.end(), agrees),
                                      candidate.status == "ok"};
    if (score < best_score) continue;
    best = &candidate;
    best_score = score;
  }
  return best;
}

void check_against(Trial& trial, const std::vector<npy::Array>& reference, Tolerance tolerance) {
  const Verdict verdict = compare_all(*trial.outputs, reference, tolerance);
  trial.fields.insert(trial.fields.begin(), {"relative_error", json::real(verdict.relative_error)});
  if (verdict.matches || trial.status != "ok") return;
  trial.status = "wrong";
  trial.complaint = verdict.text;
}

// Gives the outputs that were taken for right, if there are any.
const std::vector<npy::Array>* check_outputs(DeviceReport& report, const Options& options,
                                             const std::vector<npy::Array>& expected) {
  const Trial* const agreed = consensus(report.trials, options.agreement());
  if (!agreed) return nullptr;
  require_one_for_each_output(expected.size(), agreed->outputs->size());
  for (Trial& trial : report.trials) {
    if (!trial.outputs) continue;
    if (!expected.empty()) {
      check_against(trial, expected, options.tolerance.value_or(Tolerance{}));
      report.reference = json::quoted("--expect");
    } else if (&trial != agreed) {
      check_against(trial, *agreed->outputs, options.agreement());
      report.reference = json::quoted(agreed->target);
    }
  }
  return &*agreed->outputs;
}

json::Value text_of(const DeviceReport& report, const Options& options) {
  std::vector<json::Value> targets;
  for (const Trial& trial : report.trials) {
    json::Fields fields{{"target", json::quoted(trial.target)},
                        {"status", json::quoted(trial.status)}};
    fields.insert(fields.end(), trial.fields.begin(), trial.fields.end());
    targets.push_back(json::object(fields));
  }
  return json::object({{"report_version", "1"},
                       {"vkdelegate", json::quoted(vkd_version())},
                       {"device", report.device},
                       {"default_target", report.default_target},
                       {"inputs", json::quoted(options.makes_up_inputs() ? "made up" : "given")},
                       {"reference", report.reference},
                       {"targets", json::array(targets)}}) +
         '\n';
}

void print_row(const Trial& trial) {
  std::printf("%-12s %-8s ", trial.target.c_str(), trial.status.c_str());
  if (trial.status == "ok") std::printf("%.3f ms", trial.median_seconds * 1e3);
  std::puts(trial.complaint.c_str());
}

}  // namespace

bool write_device_report(const Options& options, const std::vector<npy::Array>& inputs,
                         const std::vector<npy::Array>& expected) {
  DeviceReport report = survey_device(options);
  if (options.target) keep_only(report.trials, *options.target);
  Draft draft(*options.report);
  std::puts(report.device_name.c_str());
  Options each = options;
  each.device = report.device_index;
  for (Trial& trial : report.trials) {
    if (trial.status != "pending") continue;
    // A driver can take the whole system down, and then the draft tells how far this came.
    draft.write(text_of(report, options));
    each.target = trial.target;
    trial = try_target(each, inputs);
    if (trial.failure == VKD_INVALID_ARGUMENT) throw std::runtime_error(trial.complaint);
  }
  require_accepted_inputs(report.trials, options.makes_up_inputs());
  const std::vector<npy::Array>* const outputs = check_outputs(report, options, expected);
  draft.write(text_of(report, options));
  draft.publish();
  std::for_each(report.trials.begin(), report.trials.end(), print_row);
  if (outputs && options.output_dir) write_arrays(*outputs, *options.output_dir);
  const auto count = [&](const char* status) {
    return static_cast<size_t>(
        std::count_if(report.trials.begin(), report.trials.end(),
                      [&](const Trial& trial) { return trial.status == status; }));
  };
  const size_t fitting = report.trials.size() - count("unfit");
  return count("ok") == fitting && (fitting != 0 || report.trials.empty());
}

}  // namespace vkd::runner
