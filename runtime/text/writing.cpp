#include "writing.h"

#include <algorithm>
#include <random>

#include "api/sized.h"
#include "stops.h"

namespace vkd::language {
namespace {

constexpr size_t kMostStops = 1024, kLongestStop = 4096;

void require_within(const char* name, double value, double least, double most, const char* range) {
  if (!(least <= value && value <= most)) {
    fail(VKD_INVALID_INPUT, name, " is ", value == value ? Json(value).dump() : "not a number",
         ", expected ", range);
  }
}

Sampling sampling_of(const vkd_text_options& options, size_t logit_count) {
  require_within("the temperature", options.temperature, 0, 1e6, "0 to 1000000");
  require_within("top_p", options.top_p, 1e-30, 1, "more than 0 and at most 1");
  require_within("min_p", options.min_p, 0, 1, "0 to 1");
  require_within("the repetition penalty", options.repetition_penalty, 1e-3, 1e3, "0.001 to 1000");
  const size_t top_k = options.top_k ? std::min(options.top_k, logit_count) : logit_count;
  const bool is_greedy = options.temperature < 1e-20 || top_k == 1;
  return {is_greedy ? 0 : static_cast<float>(options.temperature), static_cast<float>(top_k),
          static_cast<float>(options.top_p), static_cast<float>(options.min_p)};
}

std::vector<std::string> stops_of(const vkd_text_options& options, const Json& settings) {
  if (options.stop_count > kMostStops) {
    fail(VKD_INVALID_INPUT, "there are over ", kMostStops, " stop strings");
  }
  std::vector<std::string> stops;
  for (size_t at = 0; at < options.stop_count; ++at) {
    if (!options.stops || !options.stops[at]) fail(VKD_INVALID_ARGUMENT, "a stop string is NULL");
    const std::string& stop = stops.emplace_back(options.stops[at]);
    if (stop.empty() || stop.size() > kLongestStop) {
      fail(VKD_INVALID_INPUT, "a stop string has ", stop.size(), " bytes, expected 1 to ",
           kLongestStop);
    }
    require_text(stop, "a stop string");
  }
  for (const Json& each : items(member(settings, "stop_strings"))) stops.push_back(string_of(each));
  return stops;
}

void require_room(size_t count, size_t room) {
  if (count == 0) fail(VKD_INVALID_INPUT, "the prompt is empty");
  if (count > room) {
    fail(VKD_INVALID_INPUT, "the prompt has ", count, " tokens, and the cache has room for ", room,
         "; shorten it, or export with a greater max_length");
  }
}

class Writing : public Job {
 public:
  Writing(Model& model, const vkd_text_options& options, bool starts_text)
      : model_(model),
        decoder_(model.writer()),
        methods_(model.methods(options)),
        settings_(model.settings()),
        sampling_(sampling_of(options, decoder_.logit_count)),
        most_(options.max_new_tokens ? options.max_new_tokens : SIZE_MAX),
        random_(options.seed),
        ends_(tokens_of(member(settings_, "eos_token_id"))),
        speller_(model.tokenizer(), starts_text || has_encoder()),
        stops_(stops_of(options, settings_)) {
    settings_["repetition_penalty"] = options.repetition_penalty;
    decoder_.doubt();
  }

  void start_from(Sequence prompt) {
    require_room(prompt.tokens.size(), room());
    if (has_encoder()) {
      source_ = std::move(prompt.tokens);
      prompt = {tokens_of(member(model_.encoder(), "start")), {}};
      require_room(prompt.tokens.size(), decoder_.capacity);
    }
    sequence_ = std::move(prompt);
    prompt_count_ = sequence_.tokens.size();
  }

  void answer(Conversation& conversation) {
    const Chat& chat = model_.chat();
    const size_t reserve = has_encoder() ? 0 : std::min(most_, room() / 4);
    start_from(chat.fitted(conversation, conversation.messages().size(), room(), reserve));
    for (const Token token : chat.ends()) ends_.push_back(token);
    conversation.add("assistant", "");
    conversation_ = &conversation;
  }

  Piece next() override {
    Piece piece = step();
    Tokens& tokens = sequence_.tokens;
    tokens.push_back(piece.token);
    if (std::count(ends_.begin(), ends_.end(), piece.token)) {
      piece.finish = VKD_TEXT_ENDED;
    } else if (tokens.size() - prompt_count_ == most_) {
      piece.finish = VKD_TEXT_MAX_TOKENS;
    } else if (tokens.size() > decoder_.capacity && !make_room()) {
      piece.finish = VKD_TEXT_CACHE_FULL;
    }
    const bool is_last = piece.finish != VKD_TEXT_UNFINISHED;
    piece.text = stops_.add(speller_.add(piece.token, is_last), is_last);
    if (stops_.has_stopped()) piece.finish = VKD_TEXT_STOP_STRING;
    if (conversation_) {
      conversation_->extend_last(piece.text);
      piece.dropped_messages = conversation_->dropped;
    }
    return piece;
  }

 private:
  bool has_encoder() const { return !model_.encoder().is_null(); }
  // For a prompt.
  size_t room() const {
    return has_encoder() ? size_of(member(model_.encoder(), "longest")) : decoder_.capacity;
  }

  Piece step() {
    Piece piece;
    if (has_encoder() && sequence_.tokens.size() == prompt_count_) {
      const std::vector<int64_t> ids(source_.begin(), source_.end());
      decoder_.encode(methods_, tensor_of(VKD_INT64, ids.data(), {1, ids.size()}));
      piece.read_tokens = ids.size();
    }
    const size_t end = prompt_count_ + std::min(most_, decoder_.capacity + 1 - prompt_count_);
    Rules rules(decoder_.logit_count, settings_, {sequence_.tokens, prompt_count_, end, source_});
    if (const Token token = model_.image_token(); token >= 0) {
      rules.forbid(static_cast<size_t>(token), static_cast<size_t>(token) + 1);
    }
    sampling_.uniform = static_cast<float>(random_() >> 40) * 0x1p-24f;
    const Decoder::Step chosen = decoder_.next(methods_, sequence_, rules, sampling_);
    piece.token = chosen.token;
    piece.read_tokens += chosen.read;
    return piece;
  }

  // By dropping older turns in the middle of an answer.
  bool make_room() {
    const size_t written = sequence_.tokens.size() - prompt_count_;
    if (!conversation_ || has_encoder() || written >= room()) return false;
    const size_t count = conversation_->messages().size() - 1, left = room() - written;
    Sequence shorter = model_.chat().fitted(*conversation_, count, left, room() / 4);
    if (shorter.tokens.size() > left) return false;
    prompt_count_ = shorter.tokens.size();
    const auto end = sequence_.tokens.end();
    shorter.tokens.insert(shorter.tokens.end(), end - static_cast<ptrdiff_t>(written), end);
    sequence_ = std::move(shorter);
    return true;
  }

  Model& model_;
  Decoder& decoder_;
  const Methods methods_;
  Json settings_;
  Sampling sampling_;
  const size_t most_;
  std::mt19937_64 random_;
  Tokens ends_, source_;
  Speller speller_;
  Stops stops_;
  Sequence sequence_;
  size_t prompt_count_ = 0;
  Conversation* conversation_ = nullptr;
};

}  // namespace

vkd_text_options default_options(const Model& model) {
  const Json& settings = model.settings();
  const auto count = [&](const char* name) {
    return member(settings, name).is_null() ? 0 : size_of(member(settings, name), 0);
  };
  auto options = sized<vkd_text_options>();
  options.max_new_tokens = count("max_new_tokens");
  if (is_set(settings, "do_sample"))
    options.temperature = number_or(member(settings, "temperature"), 1);
  options.top_k = count("top_k");
  options.top_p = number_or(member(settings, "top_p"), 1);
  options.min_p = number_or(member(settings, "min_p"), 0);
  options.repetition_penalty = number_or(member(settings, "repetition_penalty"), 1);
  std::random_device entropy;
  options.seed = uint64_t{entropy()} << 32 | entropy();
  return options;
}

std::unique_ptr<Job> complete(Model& model, std::string_view prompt,
                              const vkd_text_options& options) {
  require_text(prompt, "the prompt");
  auto job = std::make_unique<Writing>(model, options, false);
  const Tokenizer& tokenizer = model.tokenizer();
  Tokens tokens = tokenizer.framed(tokenizer.encode({prompt, options.parse_special != 0}));
  if (tokens.empty() && model.encoder().is_null()) {
    tokens = tokens_of(member(model.settings(), "bos_token_id"));
  }
  job->start_from({std::move(tokens), {}});
  return job;
}

std::unique_ptr<Job> reply(Model& model, Conversation& conversation,
                           const vkd_text_options& options) {
  auto job = std::make_unique<Writing>(model, options, true);
  job->answer(conversation);
  return job;
}

}  // namespace vkd::language
