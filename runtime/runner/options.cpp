#include "options.h"

#include <cmath>

namespace vkd::runner {

const char kUsage[] = R"(usage: vkd-run MODEL.vkd [--input A.npy]... --output-dir DIR [options]
       vkd-run MODEL.vkd --report FILE.json [options]
       vkd-run MODEL.vkd --tune [options]

Runs the model and writes DIR/output_0.npy, DIR/output_1.npy, ...

  --input FILE      one per input of the model, in its order
  --output-dir DIR  made if it is missing; not needed with --expect, --repeat, --profile
                    or --report
  --named           writes an output that the model gives in a dict as DIR/KEY.npy
  --sequence        runs once for each row of the inputs' first axis, keeps the model's state from
                    one to the next, and stacks the outputs
  --seed N          makes the model's random numbers repeatable
  --expect FILE     one per output; compares the two
  --rtol X          allows an error of X times each expected value (default: 1e-4)
  --atol X          and beside it an error of X (default: 1e-4); integers must be equal
  --repeat N        runs N more times, and shows how long that takes
  --profile         runs once more, and shows the time of each operator
  --report FILE     checks and times every target that fits the device, and writes that as JSON,
                    with no paths, names or values; without --input, it makes the inputs up
  --timeout N       the seconds that one load or run of a report may take (default: 120)
  --tune            times the file's targets and kernels on the device, and remembers the fastest
                    for every later load
  --tune-seconds X  the time that tuning may take (default: 60); a later --tune goes on from there
  --max-submission-ms X
                    cuts a run into submissions of about X ms or less
  --method NAME     the method to run (default: forward)
  --device DEVICE   an index or part of a name (default: $VKD_DEVICE, or else the best)
  --target NAME     force a target (default: $VKD_TARGET, or else the one that suits)
  --list-devices    show the devices and exit
  --version         show the version and exit
  --help            show this text and exit

Every run starts from the exported state. The exit code is 1 after a failure, 2 after a wrong
command line, and 3 if an output is not as expected or a report finds a fault.
)";

namespace {

double tolerance_in(const std::string& flag, const std::string& text) {
  const double value = number_in(text);
  if (value >= 0 && std::isfinite(value)) return value;
  throw UsageError(flag + " needs a number that is not negative, not '" + text + "'");
}

double amount_in(const std::string& flag, const std::string& text) {
  const double value = number_in(text);
  if (value >= 1e-3 && value <= 1e8) return value;
  throw UsageError(flag + " needs a number from 0.001 to 100000000, not '" + text + "'");
}

void require_work(const Options& options) {
  if (options.help || options.version || options.list_devices) return;
  if (!options.model) throw UsageError("no model was given");
  if (options.sequence && options.inputs.empty()) throw UsageError("--sequence needs an --input");
  if (options.tune && options.report) {
    throw UsageError("--report shows each target as it is, so it cannot be given with --tune");
  }
  if (options.report || options.only_tunes()) return;
  if (!options.output_dir && options.expected.empty() && !options.repeats && !options.profile) {
    throw UsageError("--output-dir is missing");
  }
}

}  // namespace

Options parse_options(Words words) {
  Options options;
  const auto tolerance = [&]() -> Tolerance& {
    return options.tolerance ? *options.tolerance : options.tolerance.emplace();
  };
  while (words.next()) {
    const std::string word = words.word(), flag = words.flag();
    if (flag == "--help" || flag == "-h") {
      options.help = true;
    } else if (flag == "--list-devices") {
      options.list_devices = true;
    } else if (word == "--version") {
      options.version = true;
    } else if (word == "--profile") {
      options.profile = true;
    } else if (word == "--named") {
      options.named = true;
    } else if (word == "--sequence") {
      options.sequence = true;
    } else if (flag == "--seed") {
      options.seed = seed_in(words.value());
    } else if (word == "--tune") {
      options.tune = true;
    } else if (flag == "--tune-seconds") {
      options.tune = true;
      options.tune_seconds = amount_in(flag, words.value());
    } else if (flag == "--max-submission-ms") {
      options.max_submission_ms = amount_in(flag, words.value());
    } else if (flag == "--input") {
      options.inputs.push_back(words.value());
    } else if (flag == "--output-dir") {
      options.output_dir = words.value();
    } else if (flag == "--expect") {
      options.expected.push_back(words.value());
    } else if (flag == "--rtol") {
      tolerance().relative = tolerance_in(flag, words.value());
    } else if (flag == "--atol") {
      tolerance().absolute = tolerance_in(flag, words.value());
    } else if (flag == "--repeat") {
      options.repeats = count_in(flag, words.value());
    } else if (flag == "--report") {
      options.report = words.value();
    } else if (flag == "--timeout") {
      options.patience = count_in(flag, words.value());
    } else if (flag == "--method") {
      options.method = words.value();
    } else if (flag == "--device") {
      options.device = words.value();
    } else if (flag == "--target") {
      options.target = words.value();
    } else if (word[0] == '-' || options.model) {
      throw UsageError("unexpected argument '" + word + "'");
    } else {
      options.model = word;
    }
  }
  require_work(options);
  return options;
}

}  // namespace vkd::runner
