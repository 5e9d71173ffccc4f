#include "execute/executor.h"

#include <algorithm>

namespace vkd {
namespace {

constexpr size_t kMostRecordings = 4;

}  // namespace

Executor::Executor(const schema::Program& program, Scalars& scalars, Kernels& kernels, File& file,
                   HostCallback host)
    : program_(program),
      scalars_(scalars),
      kernels_(kernels),
      device_(kernels.device),
      stream_(kernels.stream),
      host_(std::move(host)),
      pacer_(kernels),
      slots_(program, device_),
      staging_(device_, stream_, slots_.staging_bytes()),
      memories_(program, scalars, device_, staging_) {
  memories_.initialize(file);
  for (const schema::Block* block : *program.blocks()) {
    std::vector<Site>& sites = sites_.emplace_back();
    for (const schema::Instruction* step : *block->instructions()) sites.push_back(prepare(*step));
  }
  for (uint32_t block = 0; block < sites_.size() && device_.settings.precompiles; ++block) {
    record_fixed_calls(block);
  }
  for (size_t method = 0; method < program.methods()->size(); ++method) prepare_method(method);
  // Loading is no part of a run.
  device_.counters.dispatches = device_.counters.copied_bytes = 0;
}

Executor::Site Executor::prepare(const schema::Instruction& instruction) {
  Site site(device_);
  if (const auto* call = instruction.action_as_Call()) {
    kernels_.delegates[call->delegate()]->verify_call(*call);
  } else if (const auto* host = instruction.action_as_HostCall()) {
    site.boundary =
        std::make_unique<Boundary>(transport_, *host->results()->ports(), *host->arguments(),
                                   concat(text(host->name()), "'s result"));
  } else if (const auto* loop = instruction.action_as_Loop()) {
    if (never_waits_[loop->test()] && never_waits_[loop->body()] && !pacer_.is_on()) {
      site.unrolling = std::make_unique<Unrolling>(kernels_);
    }
  }
  return site;
}

void Executor::prepare_method(size_t index) {
  const schema::Method& method = *program_.methods()->Get(static_cast<uint32_t>(index));
  methods_.push_back(std::make_unique<Boundary>(transport_, *method.inputs()->ports(),
                                                *method.outputs(), "input"));
  placement_ = &methods_.back()->placement;
  placement_->slots = slots_.of(index);
  for (const auto* step : *program_.blocks()->Get(method.body())->instructions()) {
    const auto* call = step->action_as_Call();
    if (!call) continue;
    const auto usages = kernels_.delegates[call->delegate()]->argument_usages();
    for (uint32_t i = 0; i < usages.size(); ++i) {
      const uint32_t port = call->arguments()->Get(i)->port();
      expect(port <= placement_->tensors.size(), "a range names a port that is missing");
      if (port != 0) placement_->in_place_usages[port - 1] |= usages[i];
    }
  }
  if (index == 0 || device_.settings.precompiles) record_fixed_calls(method.body());
}

void Executor::record_fixed_calls(uint32_t block) {
  const auto& instructions = *program_.blocks()->Get(block)->instructions();
  for (uint32_t i = 0; i < instructions.size() && !pacer_.is_on(); ++i) {
    const auto* call = instructions[i]->action_as_Call();
    if (!call || !is_fixed(*call)) continue;
    resolve_arguments(*call);
    Recording& recording = sites_[block][i].recordings.front();
    if (!recording.matches(fingerprint_)) recording.record(fingerprint_, {}, launches_of(*call));
  }
}

bool Executor::is_fixed(const schema::Call& call) const {
  const auto fixed = [&](const schema::Range* range) {
    return scalars_.is_constant(range->offset()) && scalars_.is_constant(range->nbytes()) &&
           !program_.memories()->Get(range->memory())->growable() &&
           (placement_ || range->port() == 0);
  };
  return call.scalars()->size() == 0 &&
         std::all_of(call.arguments()->begin(), call.arguments()->end(), fixed);
}

void Executor::start(size_t index, Observer observer) {
  observer_ = std::move(observer);
  const schema::Method& method = *program_.methods()->Get(static_cast<uint32_t>(index));
  Boundary& boundary = *methods_[index];
  placement_ = &boundary.placement;
  placement_->begin();
  unrolling_ = nullptr;
  boundary.exit.verify_fixed_destinations();
  receive(*method.inputs(), boundary.entrance);
  execute(method.body());
  boundary.exit.send();
}

void Executor::reset() {
  stream_.begin({});
  memories_.reset();
}

void Executor::seed(uint64_t value) {
  stream_.begin({});
  memories_.seed(value);
}

void Executor::receive(const schema::Arrival& arrival, Entrance& entrance) {
  entrance.admit();
  execute(arrival.checks());
  entrance.store();
}

void Executor::execute(uint32_t block) {
  stream_.poll();
  const auto& instructions = *program_.blocks()->Get(block)->instructions();
  for (uint32_t i = 0; i < instructions.size(); ++i) execute(*instructions[i], sites_[block][i]);
}

void Executor::execute(const schema::Instruction& instruction, Site& site) {
  const auto holds = [&](uint32_t scalar) { return scalars_.get(scalar).as_bool(); };
  Recording& recording = site.recordings.front();
  if (const auto* call = instruction.action_as_Call()) {
    observer_ ? profile(*call) : call_delegate(*call, site.recordings);
  } else if (const auto* host = instruction.action_as_HostCall()) {
    call_host(*host, *site.boundary);
  } else if (const auto* copy = instruction.action_as_Copy()) {
    transfers_.assign(
        1, {memories_.resolve(*copy->source()), memories_.resolve(*copy->destination())});
    if (unrolling_) return unrolling_->add_copy(transfers_[0].source, transfers_[0].destination);
    stream_.copy(recording, transfers_);
  } else if (const auto* reserve = instruction.action_as_Reserve()) {
    if (unrolling_ && !memories_.has_room(*reserve->place())) unrolling_->flush();
    memories_.reserve(*reserve->place());
  } else if (const auto* item = instruction.action_as_Read()) {
    const auto dtype = static_cast<int32_t>(item->dtype());
    const Span span = memories_.resolve(*item->source());
    expect(span.nbytes == dtype_info(dtype).nbytes, "a scalar is read from a larger tensor");
    scalars_.set(item->variable(), read_number(dtype, staging_.read(span, recording)));
  } else if (const auto* assign = instruction.action_as_Assign()) {
    scalars_.set(assign->variable(), scalars_.get(assign->scalar()));
  } else if (const auto* check = instruction.action_as_Check()) {
    if (!holds(check->condition())) refuse(*check);
  } else if (const auto* branch = instruction.action_as_Branch()) {
    execute(holds(branch->condition()) ? branch->then_block() : branch->else_block());
  } else if (const auto* loop = instruction.action_as_Loop()) {
    repeat(*loop, unrolling_ || observer_ ? nullptr : site.unrolling.get());
  } else {
    poison(*instruction.action_as_Poison(), recording);
  }
}

void Executor::repeat(const schema::Loop& loop, Unrolling* own) {
  if (own) (unrolling_ = own)->begin();
  for (execute(loop.test()); scalars_.get(loop.condition()).as_bool(); execute(loop.test())) {
    execute(loop.body());
  }
  if (own) std::exchange(unrolling_, nullptr)->flush();
}

void Executor::resolve_arguments(const schema::Call& call) {
  fingerprint_.clear();
  spans_.clear();
  numbers_.clear();
  for (const schema::Range* argument : *call.arguments()) {
    Span span = memories_.resolve(*argument);
    if (argument->port() != 0) span = placement_->place(argument->port() - 1, span);
    fingerprint_.add(spans_.emplace_back(span));
  }
  for (const uint32_t scalar : *call.scalars()) {
    fingerprint_.add(numbers_.emplace_back(scalars_.get(scalar)).bits());
  }
}

std::vector<Launch> Executor::launches_of(const schema::Call& call) {
  return kernels_.launches(*kernels_.delegates[call.delegate()], spans_, numbers_, numbers_);
}

void Executor::call_delegate(const schema::Call& call, std::list<Recording>& recordings) {
  resolve_arguments(call);
  Delegate& delegate = *kernels_.delegates[call.delegate()];
  if (unrolling_) return unrolling_->add_call(delegate, spans_, numbers_);
  auto found = std::find_if(recordings.begin(), recordings.end(),
                            [&](const Recording& each) { return each.matches(fingerprint_); });
  if (found == recordings.end()) {
    std::vector<Launch> launches = launches_of(call);
    if (pacer_.is_on() && !pacer_.knows(launches)) return pacer_.run_measuring(launches);
    if (pacer_.is_on()) launches = pacer_.cut(launches);
    if (recordings.front().borrows_buffers() && recordings.size() < kMostRecordings) {
      recordings.emplace_back(device_);
    }
    found = std::prev(recordings.end());
    stream_.release(*found);
    found->record(fingerprint_, {}, launches);
  }
  recordings.splice(recordings.begin(), recordings, found);
  stream_.enqueue(recordings.front());
}

void Executor::profile(const schema::Call& call) {
  resolve_arguments(call);
  const std::vector<Launch> launches = launches_of(call);
  const std::vector<double> seconds = kernels_.time_each(launches);
  for (size_t i = 0; i < launches.size(); ++i) {
    const Launch& launch = launches[i];
    observer_({sizeof(vkd_dispatch_time), launch.label, seconds[i], launch.cost, launch.nbytes()});
  }
}

void Executor::call_host(const schema::HostCall& call, Boundary& boundary) {
  host_arguments_.clear();
  host_results_.clear();
  boundary.exit.send();
  boundary.exit.await();
  for (const vkd_tensor& argument : boundary.exit.values) host_arguments_.push_back(&argument);
  boundary.placement.begin();
  for (size_t i = 0; i < boundary.placement.incoming_count(); ++i) {
    vkd_tensor& result = boundary.placement.tensors[i] = {};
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

void Executor::poison(const schema::Poison& poison, Recording& recording) {
  const Span span = memories_.resolve(*poison.place());
  if (!poison.verify()) return staging_.fill(span, std::vector<uint8_t>(kAlignment, 0xFF));
  const uint8_t* bytes = staging_.read(span, recording);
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
