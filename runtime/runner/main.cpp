// vkd-run: runs a .vkd program on .npy files.
#include <chrono>
#include <cstdio>

#include "device_report.h"
#include "files.h"
#include "session.h"

namespace vkd::runner {
namespace {

enum ExitCode { kDone = 0, kUnexpected = 3 };

std::vector<npy::Array> read_arrays(const std::vector<std::string>& paths) {
  std::vector<npy::Array> arrays;
  for (const std::string& path : paths) arrays.push_back(read_array(path));
  return arrays;
}

void print_device(void*, const vkd_device_info* device) {
  std::printf("%u: %s; %s\n", device->index, device->name, device->driver);
}

ExitCode judge(const std::vector<npy::Array>& outputs, const std::vector<npy::Array>& expected,
               Tolerance tolerance) {
  ExitCode code = kDone;
  for (size_t i = 0; i < expected.size(); ++i) {
    const Verdict verdict = compare(outputs[i], expected[i], tolerance);
    if (verdict.matches) {
      std::printf("output %zu is as expected: %s\n", i, verdict.text.c_str());
    } else {
      std::fprintf(stderr, "vkd-run: output %zu is not as expected: %s\n", i, verdict.text.c_str());
      code = kUnexpected;
    }
  }
  return code;
}

ExitCode run(const Options& options) {
  std::vector<npy::Array> inputs = read_arrays(options.inputs);
  const std::vector<npy::Array> expected = read_arrays(options.expected);
  if (options.report) return write_device_report(options, inputs, expected) ? kDone : kUnexpected;
  const auto start = std::chrono::steady_clock::now();
  Session session(options, std::move(inputs));
  const std::chrono::duration<double> load = std::chrono::steady_clock::now() - start;
  if (options.only_tunes()) {
    std::puts(session.place().c_str());
    session.close();
    return kDone;
  }
  require_one_for_each_output(expected.size(), session.output_count());

  const double first = session.run();
  const std::vector<npy::Array> outputs = session.take_outputs();
  if (options.repeats || options.profile || options.tune) std::puts(session.place().c_str());
  if (options.repeats) {
    std::vector<double> seconds;
    for (int i = 0; i < options.repeats; ++i) seconds.push_back(session.run());
    print_timing(load.count(), first, summarize(std::move(seconds)));
  }
  if (options.profile) {
    std::vector<DispatchTime> times;
    session.run(&times);
    print_profile(times);
  }
  const auto keys = options.named ? session.output_keys() : std::vector<std::string>();
  session.close();
  if (options.output_dir) write_arrays(outputs, *options.output_dir, keys);
  return judge(outputs, expected, options.tolerance.value_or(Tolerance{}));
}

int command(Words words) {
  const Options options = parse_options(std::move(words));
  if (options.help) {
    std::fputs(kUsage, stdout);
  } else if (options.version) {
    std::printf("vkd-run %s\n", vkd_version());
  } else if (options.list_devices) {
    require_ok(vkd_list_devices(print_device, nullptr));
  } else {
    return run(options);
  }
  return kDone;
}

}  // namespace
}  // namespace vkd::runner

int VKD_MAIN(int argc, vkd::runner::Letter** argv) {
  return vkd::runner::run_command("vkd-run", argc, argv, vkd::runner::command);
}
