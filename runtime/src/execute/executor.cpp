#include "execute/executor.h"

#include <algorithm>

namespace vkd {

Executor::Executor(const schema::Program& program, Scalars& scalars, Device& device, File& file,
                   const std::string& target, HostCallback host)
    : program_(program),
      scalars_(scalars),
      device_(device),
      host_(std::move(host)),
      stream_(device),
      pipelines_(device),
      memories_(program, scalars, device, stream_) {
  load_delegates(file, target);
  memories_.initialize(file);
  for (const schema::Block* block : *program.blocks()) {
    std::vector<Site>& sites = sites_.emplace_back();
    for (const schema::Instruction* step : *block->instructions()) sites.push_back(prepare(*step));
  }
  for (const schema::Method* method : *program.methods()) {
    methods_.emplace_back(
        new Boundary{{*method->inputs()->ports(), "input", device}, {*method->outputs(), device}});
  }
  device.counters.dispatches = 0;  // prepacking is no part of a run
}

void Executor::load_delegates(File& file, const std::string& target) {
  for (const schema::Partition* partition : *program_.partitions()) {
    delegates_.push_back(
        std::make_unique<Delegate>(file.read_table(partition->blob()), device_, target));
    delegates_.back()->prepare(pipelines_, residents_, file);
  }
  require_room(device_, residents_.nbytes() + memories_.planned_device_bytes());
  pipelines_.build();
  residents_.load(device_, stream_, file);
}

Executor::Site Executor::prepare(const schema::Instruction& instruction) {
  Site site(device_);
  if (const auto* call = instruction.action_as_Call()) {
    delegates_[call->delegate()]->verify_call(*call);
    if (is_fixed(*call)) record(*call, site.recording);
  } else if (const auto* host = instruction.action_as_HostCall()) {
    site.boundary.reset(
        new Boundary{{*host->results()->ports(), concat(text(host->name()), "'s result"), device_},
                     {*host->arguments(), device_}});
  }
  return site;
}

bool Executor::is_fixed(const schema::Call& call) const {
  const auto fixed = [&](const schema::Range* range) {
    return scalars_.is_constant(range->offset()) && scalars_.is_constant(range->nbytes()) &&
           !program_.memories()->Get(range->memory())->growable();
  };
  return call.scalars()->size() == 0 &&
         std::all_of(call.arguments()->begin(), call.arguments()->end(), fixed);
}

const std::vector<vkd_tensor>& Executor::run(size_t index, Observer observer,
                                             Interruption interruption) {
  observer_ = std::move(observer);
  const schema::Method& method = *program_.methods()->Get(static_cast<uint32_t>(index));
  methods_[index]->exit.verify_fixed_destinations();
  stream_.begin(interruption);
  receive(*method.inputs(), methods_[index]->entrance);
  execute(method.body());
  return methods_[index]->exit.fetch(scalars_, memories_);
}

void Executor::reset() {
  stream_.begin({});
  memories_.reset();
}

void Executor::receive(const schema::Arrival& arrival, Entrance& entrance) {
  entrance.admit(scalars_);
  execute(arrival.checks());
  entrance.store(memories_);
}

void Executor::execute(uint32_t block) {
  stream_.poll();
  const auto& instructions = *program_.blocks()->Get(block)->instructions();
  for (uint32_t i = 0; i < instructions.size(); ++i) execute(*instructions[i], sites_[block][i]);
}

void Executor::execute(const schema::Instruction& instruction, Site& site) {
  const auto holds = [&](uint32_t scalar) { return scalars_.get(scalar).as_bool(); };
  if (const auto* call = instruction.action_as_Call()) {
    if (observer_) return profile(*call);
    record(*call, site.recording);
    stream_.enqueue(site.recording);
  } else if (const auto* host = instruction.action_as_HostCall()) {
    call_host(*host, *site.boundary);
  } else if (const auto* copy = instruction.action_as_Copy()) {
    transfers_.assign(
        1, {memories_.resolve(*copy->source()), memories_.resolve(*copy->destination())});
    stream_.copy(site.recording, transfers_);
  } else if (const auto* reserve = instruction.action_as_Reserve()) {
    memories_.reserve(*reserve->place());
  } else if (const auto* item = instruction.action_as_Read()) {
    const auto dtype = static_cast<int32_t>(item->dtype());
    const Span span = memories_.resolve(*item->source());
    expect(span.nbytes == dtype_info(dtype).nbytes, "a scalar is read from a larger tensor");
    scalars_.set(item->variable(), read_number(dtype, read(span, site.recording)));
  } else if (const auto* assign = instruction.action_as_Assign()) {
    scalars_.set(assign->variable(), scalars_.get(assign->scalar()));
  } else if (const auto* check = instruction.action_as_Check()) {
    if (!holds(check->condition())) refuse(*check);
  } else if (const auto* branch = instruction.action_as_Branch()) {
    execute(holds(branch->condition()) ? branch->then_block() : branch->else_block());
  } else if (const auto* loop = instruction.action_as_Loop()) {
    for (execute(loop->test()); holds(loop->condition()); execute(loop->test())) {
      execute(loop->body());
    }
  } else {
    poison(*instruction.action_as_Poison(), site.recording);
  }
}

void Executor::resolve_arguments(const schema::Call& call) {
  fingerprint_.clear();
  spans_.clear();
  numbers_.clear();
  for (const schema::Range* argument : *call.arguments()) {
    fingerprint_.add(spans_.emplace_back(memories_.resolve(*argument)));
  }
  for (const uint32_t scalar : *call.scalars()) {
    fingerprint_.add(numbers_.emplace_back(scalars_.get(scalar)).bits());
  }
}

std::vector<Launch> Executor::launches_of(const schema::Call& call) {
  return delegates_[call.delegate()]->launches(spans_, numbers_, pipelines_, residents_,
                                               stream_.status());
}

void Executor::record(const schema::Call& call, Recording& recording) {
  resolve_arguments(call);
  if (recording.matches(fingerprint_)) return;
  stream_.release(recording);
  recording.record(fingerprint_, {}, launches_of(call));
}

void Executor::profile(const schema::Call& call) {
  resolve_arguments(call);
  const std::vector<Launch> launches = launches_of(call);
  const Timestamps clock(device_, launches.size() + 1);
  Recording recording(device_);
  const Stream::Guard guard{stream_};
  recording.record({}, {}, launches, &clock);
  stream_.enqueue(recording);
  stream_.finish();
  const std::vector<double> seconds = clock.intervals();
  for (size_t i = 0; i < launches.size(); ++i) {
    vkd_dispatch_time time{sizeof time, launches[i].label, seconds[i], launches[i].cost, 0};
    for (const Access& access : launches[i].accesses) time.nbytes += access.span.nbytes;
    observer_(time);
  }
}

void Executor::call_host(const schema::HostCall& call, Boundary& boundary) {
  host_arguments_.clear();
  host_results_.clear();
  for (const vkd_tensor& argument : boundary.exit.fetch(scalars_, memories_)) {
    host_arguments_.push_back(&argument);
  }
  for (vkd_tensor& result : boundary.entrance.tensors) {
    result = {};
    result.struct_size = sizeof result;
    host_results_.push_back(&result);
  }
  const vkd_host_call request{
      sizeof request,         call.name()->c_str(),   call.description()->c_str(),
      host_arguments_.data(), host_arguments_.size(), host_results_.data(),
      host_results_.size()};
  if (host_(request) != 0) fail(VKD_HOST_OPERATOR_FAILED, request.name, " failed on the host");
  receive(*call.results(), boundary.entrance);
}

const uint8_t* Executor::read(const Span& span, Recording& recording) {
  spans_.assign(1, span);
  return memories_.read(spans_, recording)[0];
}

void Executor::poison(const schema::Poison& poison, Recording& recording) {
  const Span span = memories_.resolve(*poison.place());
  if (!poison.verify()) return memories_.fill(span, std::vector<uint8_t>(kAlignment, 0xFF));
  const uint8_t* bytes = read(span, recording);
  if (std::any_of(bytes, bytes + span.nbytes, [](uint8_t byte) { return byte != 0xFF; })) {
    fail(VKD_INTERNAL_ERROR, "the guard bytes at offset ", span.offset, " were overwritten");
  }
}

void Executor::refuse(const schema::Check& check) {
  stream_.finish();  // an earlier fault on the device may be the cause
  std::string message = check.message()->str();
  for (const uint32_t scalar : *check.values()) {
    const size_t gap = message.find("{}");
    if (gap != std::string::npos) message.replace(gap, 2, scalars_.get(scalar).str());
  }
  fail(VKD_INVALID_INPUT, message);
}

}  // namespace vkd
