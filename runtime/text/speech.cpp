#include "speech.h"

#include <algorithm>
#include <deque>

namespace vkd::language {
namespace {

// In samples from the start of a window.
struct Segment {
  size_t start, end;
  Tokens tokens;
  bool is_closed;  // by a timestamp
};

class Transcription : public Job {
 public:
  Transcription(Model& model, const Recording& sound, const vkd_text_options& options)
      : model_(model),
        decoder_(model.listener()),
        methods_(model.methods(options)),
        about_(model.part("speech", "takes no sound")),
        rate_(static_cast<size_t>(integer_of(member(about_, "rate"), 1000, 96000))),
        window_(size_of(member(about_, "window"), 4)),
        step_(size_of(member(about_, "samples_per_timestamp"))),
        end_(token_of(member(about_, "end"))),
        untimed_(static_cast<Token>(size_of(member(about_, "no_timestamps")))),
        language_(options.language ? options.language : ""),
        task_(options.translate ? "translate" : "transcribe"),
        samples_(mono_at(sound, static_cast<uint32_t>(rate_))),
        is_timed_(options.timestamps || samples_.size() > window_) {
    const auto& languages = members(member(about_, "languages"));
    if (languages.empty() && language_.empty()) language_ = "en";
    if (!language_.empty() &&
        (languages.empty() ? language_ != "en" : !languages.count(language_))) {
      std::string known = languages.empty() ? "en" : "";
      for (const auto& each : languages) list_item(known, each.first);
      fail(VKD_INVALID_INPUT, "the model does not know the language '", language_.substr(0, 40),
           "'; it knows ", known);
    }
  }

  Piece next() override {
    while (ready_.empty() && seek_ < samples_.size()) hear_window();
    Piece piece;
    if (ready_.empty()) {
      piece.start = piece.end = seconds(samples_.size());
    } else {
      piece = std::move(ready_.front());
      ready_.pop_front();
    }
    if (ready_.empty() && seek_ >= samples_.size()) piece.finish = VKD_TEXT_ENDED;
    piece.language = language_;
    return piece;
  }

 private:
  double seconds(size_t samples) const {
    return static_cast<double>(samples) / static_cast<double>(rate_);
  }
  bool is_timestamp(Token token) const { return token > untimed_; }

  void encode(size_t count) {
    std::vector<float> padded(window_), features;
    std::copy_n(&samples_[seek_], count, padded.begin());
    methods_.run("log_mel", {tensor_of(VKD_FLOAT32, padded.data(), {window_})}, features);
    const size_t bins = size_of(member(about_, "mel_bins"));
    decoder_.encode(methods_,
                    tensor_of(VKD_FLOAT32, features.data(), {1, bins, features.size() / bins}));
  }

  // It detects the language, if that is not known yet.
  Tokens prompt() {
    Tokens tokens = {token_of(member(about_, "start"))};
    if (const auto& languages = members(member(about_, "languages")); !languages.empty()) {
      if (language_.empty()) {
        Tokens all;
        for (const auto& each : languages) all.push_back(token_of(each.second));
        Rules rules(decoder_.logit_count);
        rules.allow_only(all);
        const Token likeliest = decoder_.next(methods_, {tokens, {}}, rules, {}).token;
        for (const auto& [code, token] : languages) {
          if (token == likeliest) language_ = code;
        }
      }
      tokens.push_back(token_of(languages.at(language_)));
      tokens.push_back(token_of(member(member(about_, "tasks"), task_)));
    }
    if (!is_timed_) tokens.push_back(untimed_);
    return tokens;
  }

  // Timestamps come in pairs around text, and never go back.
  void keep_time(Rules& rules, const Tokens& written) const {
    const auto first = static_cast<size_t>(untimed_) + 1, count = written.size();
    rules.forbid(first - 1, first);
    if (count == 0) {
      rules.forbid(0, first);
      return rules.forbid(first + size_of(member(about_, "latest_start"), 0) + 1, SIZE_MAX);
    }
    const bool follows_time = is_timestamp(written.back());
    const bool closes = follows_time && count > 1 && !is_timestamp(written[count - 2]);
    if (closes) rules.forbid(0, static_cast<size_t>(end_));
    if (follows_time && !closes) rules.forbid(first, SIZE_MAX);
    const auto last =
        std::find_if(written.rbegin(), written.rend(), [&](Token t) { return is_timestamp(t); });
    if (last != written.rend()) rules.forbid(first, static_cast<size_t>(*last) + !closes);
  }

  Tokens decode() {
    Sequence sequence{prompt(), {}};
    const size_t start = sequence.tokens.size();
    Sampling sampling;
    sampling.timestamps = is_timed_;
    Tokens written;
    while (sequence.tokens.size() < decoder_.capacity) {
      Rules rules(decoder_.logit_count, model_.settings(),
                  {sequence.tokens, start, decoder_.capacity, {}});
      if (is_timed_) keep_time(rules, written);
      const Token token = decoder_.next(methods_, sequence, rules, sampling).token;
      if (token == end_) break;
      sequence.tokens.push_back(token);
      written.push_back(token);
    }
    return written;
  }

  std::vector<Segment> segments_of(const Tokens& tokens, size_t length) const {
    std::vector<Segment> segments;
    size_t time = 0;
    for (const Token token : tokens) {
      const bool is_open = !segments.empty() && !segments.back().is_closed;
      if (!is_timestamp(token)) {
        if (!is_open) segments.push_back({time, length, {}, false});
        segments.back().tokens.push_back(token);
      } else if (is_timed_) {
        time = std::min(static_cast<size_t>(token - untimed_ - 1) * step_, length);
        if (is_open) segments.back().end = time, segments.back().is_closed = true;
      }
    }
    return segments;
  }

  // Drops the last segment if the window's end may have cut it, and gives where the next window
  // starts. That is where speech has paused, so that no word is heard in two halves.
  size_t settle(std::vector<Segment>& segments, bool ends_open, size_t length) const {
    const bool is_last = seek_ + length == samples_.size();
    const size_t margin = std::min(rate_, window_ / 4);
    if (segments.empty()) return is_last ? length : std::max(length - margin, margin);
    const Segment& last = segments.back();
    const bool is_cut = !last.is_closed || (!is_last && last.end + margin > length);
    if (is_cut && last.start >= margin) {
      const size_t start = segments.size() > 1 ? segments[segments.size() - 2].end : last.start;
      if (start >= margin) return segments.pop_back(), start;
    }
    const bool goes_on = is_last ? ends_open && last.end + margin < length : true;
    return goes_on && last.end >= margin ? last.end : length;
  }

  void hear_window() {
    const size_t length = std::min(window_, samples_.size() - seek_);
    encode(length);
    const Tokens tokens = decode();
    std::vector<Segment> segments = segments_of(tokens, length);
    // A timestamp after the one that closes a segment says that more speech follows.
    const size_t count = tokens.size();
    const bool ends_open =
        count > 1 && is_timestamp(tokens[count - 1]) && is_timestamp(tokens[count - 2]);
    const size_t heard = settle(segments, ends_open, length);
    for (const Segment& segment : segments) {
      if (segment.start == length) break;  // the model has made it up from the padding
      Piece& piece = ready_.emplace_back();
      piece.text = model_.tokenizer().decode(segment.tokens, false);
      piece.start = seconds(seek_ + segment.start);
      piece.end = seconds(seek_ + segment.end);
    }
    seek_ += heard;
  }

  Model& model_;
  Decoder& decoder_;
  const Methods methods_;
  const Json& about_;
  const size_t rate_, window_, step_;
  const Token end_, untimed_;
  std::string language_;
  const char* const task_;
  const std::vector<float> samples_;
  const bool is_timed_;
  size_t seek_ = 0;
  std::deque<Piece> ready_;
};

}  // namespace

std::unique_ptr<Job> transcribe(Model& model, const Recording& sound,
                                const vkd_text_options& options) {
  return std::make_unique<Transcription>(model, sound, options);
}

}  // namespace vkd::language
