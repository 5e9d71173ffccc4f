#include "trial.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <map>
#include <sstream>
#include <tuple>

#include "error.h"
#include "isolation.h"
#include "samples.h"
#include "session.h"

namespace vkd::runner {
namespace {

// Without --repeat, timing ends after so many runs, or once they have taken so long.
constexpr size_t kUsualRepeats = 10;
constexpr double kUsualSeconds = 5;

// A label is an operator and the source line that called it. Only PyTorch's own names are passed
// on.
std::string operator_in(const std::string& label) {
  std::istringstream words(label.substr(0, label.find(" at ")));
  for (std::string word; words >> word;) {
    if (word.rfind("aten.", 0) == 0) return word;
  }
  return "other";
}

json::Value shapes_of(const std::vector<npy::Array>& arrays) {
  std::vector<json::Value> items;
  for (const npy::Array& array : arrays) {
    std::vector<json::Value> sizes;
    for (const int64_t size : array.shape) sizes.push_back(concat(size));
    items.push_back(json::object(
        {{"dtype", json::quoted(vkd_dtype_name(array.dtype))}, {"shape", json::array(sizes)}}));
  }
  return json::array(items);
}

// A row for each operator and size of work, the slowest first.
json::Value profile_of(const std::vector<DispatchTime>& times) {
  std::map<std::tuple<std::string, double, double>, DispatchTime> kinds;
  for (const DispatchTime& time : times) {
    const DispatchTime kind{operator_in(time.label), 0, time.operations, time.nbytes};
    DispatchTime& sum =
        kinds.try_emplace({kind.label, kind.operations, kind.nbytes}, kind).first->second;
    sum.seconds += time.seconds;
    ++sum.count;
  }
  std::multimap<double, json::Value> by_time;
  for (const auto& entry : kinds) {
    const DispatchTime& sum = entry.second;
    by_time.emplace(-sum.seconds, json::object({{"operator", json::quoted(sum.label)},
                                                {"count", concat(sum.count)},
                                                {"ms", json::real(sum.seconds * 1e3)},
                                                {"operations", json::real(sum.operations)},
                                                {"bytes", json::real(sum.nbytes)}}));
  }
  std::vector<json::Value> rows;
  for (const auto& entry : by_time) rows.push_back(entry.second);
  return json::array(rows);
}

// The child's side. A message's kind is a field of the report, unless it starts with a colon.
class Examiner {
 public:
  Examiner(const Options& options, const Send& send) : options_(options), send_(send) {}

  void examine(const std::vector<npy::Array>& inputs) {
    try {
      send_({":step", "load"});
      const auto start = std::chrono::steady_clock::now();
      Session session(options_, inputs);
      send_time("load_ms",
                std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
      send_time("first_run_ms", run_first(session, options_.makes_up_inputs()));
      send_({"inputs", shapes_of(session.inputs())});
      const std::vector<npy::Array> outputs = session.take_outputs();
      send_outputs(outputs);
      repeat(session, outputs);
      profile(session);
      send_({":step", "close"});
      session.close();
    } catch (const Failure& failure) {
      send_failure(failure.status, failure.what());
    } catch (const std::bad_alloc&) {
      send_failure(VKD_OUT_OF_MEMORY, "out of host memory");
    } catch (const std::exception& error) {
      send_failure(VKD_INTERNAL_ERROR, error.what());
    }
  }

 private:
  void send_time(const char* field, double seconds) { send_({field, json::real(seconds * 1e3)}); }

  double run_first(Session& session, bool makes_inputs) {
    const std::vector<vkd_port_info> ports = session.input_ports();
    for (size_t sample = 0;; ++sample) {
      send_({":step", "first run"});
      if (makes_inputs) session.set_inputs(sample_inputs(ports, sample));
      try {
        return session.run();
      } catch (const Failure& failure) {
        if (!makes_inputs || failure.status != VKD_INVALID_INPUT || sample + 1 == kSampleCount)
          throw;
      }
    }
  }

  void send_outputs(const std::vector<npy::Array>& outputs) {
    for (const npy::Array& array : outputs) {
      std::ostringstream file;
      npy::write(array, file);
      send_({":output", file.str()});
    }
    send_({":outputs end", ""});
  }

  void repeat(Session& session, const std::vector<npy::Array>& first) {
    const size_t count = options_.repeats ? static_cast<size_t>(options_.repeats) : kUsualRepeats;
    std::vector<double> seconds;
    bool is_stable = true;
    for (double total = 0; seconds.size() < count && (options_.repeats || total < kUsualSeconds);) {
      send_({":step", "repeat"});
      total += seconds.emplace_back(session.run());
      is_stable &= compare_all(session.take_outputs(), first, options_.agreement()).matches;
    }
    if (!is_stable) send_({":unstable", ""});
    const Timing timing = summarize(std::move(seconds));
    send_({"runs", concat(timing.count)});
    send_time("median_ms", timing.median);
    send_time("least_ms", timing.least);
    send_time("most_ms", timing.most);
  }

  void profile(Session& session) {
    send_({":step", "profile"});
    std::vector<DispatchTime> times;
    try {
      session.run(&times);
      send_({"profile", profile_of(times)});
    } catch (const Failure& failure) {
      if (failure.status != VKD_UNSUPPORTED) throw;
      send_({"profile", json::kNull});  // the device has no timestamps
    }
  }

  // Other messages may hold paths, names or values, but the end of Vulkan's is the driver's answer.
  void send_failure(vkd_status status, const std::string& message) {
    send_({":failure", message});
    send_({":status", concat(static_cast<int>(status))});
    send_({"error", json::quoted(vkd_status_text(status))});
    if (message.rfind("Vulkan could not ", 0) != 0) return;
    const std::string answer = message.substr(message.rfind(": ") + 2);
    send_({"driver_answer", json::quoted(answer.substr(0, answer.find(';')))});
    if (operator_in(message) != "other") send_({"operator", json::quoted(operator_in(message))});
  }

  const Options& options_;
  const Send& send_;
};

}  // namespace

Trial try_target(const Options& options, const std::vector<npy::Array>& inputs) {
  const Outcome outcome = run_isolated(
      [&](const Send& send) { Examiner(options, send).examine(inputs); }, options.patience);
  Trial trial;
  trial.target = *options.target;
  trial.status = "ok";
  std::string step;
  std::vector<npy::Array> outputs;
  for (const auto& [kind, body] : outcome.messages) {
    if (kind == ":step") {
      step = body;
    } else if (kind == ":output") {
      std::istringstream file(body);
      outputs.push_back(npy::read(file));
    } else if (kind == ":outputs end") {
      trial.outputs = std::move(outputs);
    } else if (kind == ":unstable") {
      trial.status = "unstable";
      trial.complaint = "its runs give different outputs";
    } else if (kind == ":failure") {
      trial.status = "failed";
      trial.complaint = body;
    } else if (kind == ":status") {
      trial.failure = static_cast<vkd_status>(std::stoi(body));
    } else {
      if (kind == "median_ms") trial.median_seconds = std::stod(body) / 1e3;
      trial.fields.emplace_back(kind, body);
    }
  }
  if (outcome.ending != Ending::kFinished) {
    trial.status = outcome.ending == Ending::kHung ? "hung" : "crashed";
    trial.complaint =
        concat(describe_ending(outcome, options.patience), ", in the step '", step, "'");
    if (outcome.signal) trial.fields.emplace_back("signal", concat(outcome.signal));
  }
  if (trial.status != "ok" && trial.status != "unstable")
    trial.fields.emplace_back("step", json::quoted(step));
  return trial;
}

}  // namespace vkd::runner
