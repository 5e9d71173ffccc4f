// vkd-generate: the text library from the shell.
#include <chrono>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <iostream>
#include <memory>

#include "api/sized.h"
#include "files.h"
#include "media.h"
#include "options.h"

namespace vkd::generate {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kInterrupted = 130;
constexpr size_t kMostPromptBytes = 16 << 20;

volatile std::sig_atomic_t is_interrupted = 0;

void require(vkd_status status) {
  if (status != VKD_OK) throw std::runtime_error(vkd_text_last_error());
}

void note(const std::string& message) {
  std::fprintf(stderr, "vkd-generate: %s\n", message.c_str());
}

void show(std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), stdout);
  if (std::fflush(stdout) != 0) throw std::runtime_error("cannot write to standard output");
}

// Gives `take` each piece. Meanwhile, Ctrl-C ends the generation and not the process.
template <typename Take>
int stream(vkd_text* text, Take take) {
  is_interrupted = 0;
  const auto before = std::signal(SIGINT, [](int) { is_interrupted = 1; });
  vkd_status status = VKD_OK;
  for (auto piece = sized<vkd_text_piece>();
       !piece.finish && status == VKD_OK && !is_interrupted;) {
    if ((status = vkd_text_next(text, &piece)) == VKD_OK) take(piece);
  }
  std::signal(SIGINT, before);
  if (!is_interrupted) require(status);
  return is_interrupted ? kInterrupted : 0;
}

class Runner {
 public:
  explicit Runner(Options options) : options_(std::move(options)) {
    // A fault in a small file is reported before the long load.
    if (options_.prompt_file)
      options_.prompt = plain_text(read_bytes(*options_.prompt_file, kMostPromptBytes));
    for (const std::string& path : options_.images) pictures_.push_back(read_picture(path));
    if (options_.audio) sound_ = read_sound(*options_.audio);
    if (options_.conversation) runner::Draft(*options_.conversation).write("");
    auto load = sized<vkd_load_options>();
    load.device = options_.device ? options_.device->c_str() : nullptr;
    load.target = options_.target ? options_.target->c_str() : nullptr;
    load.log = [](void*, vkd_log_level, const char* message) { note(message); };
    require(vkd_text_load_file(options_.model->c_str(), &load, &text_));
    owned_.reset(text_);
  }

  int run() {
    if (options_.embed) return each_prompt(&Runner::embed);
    if (options_.audio) return transcribe();
    if (options_.chat) return chat();
    const vkd_text_options how = chosen();
    require(vkd_text_complete(text_, options_.prompt->data(), options_.prompt->size(), &how));
    return write();
  }

 private:
  vkd_text_options chosen() {
    auto defaults = sized<vkd_text_options>();
    require(vkd_text_default_options(text_, &defaults));
    defaults.should_stop = [](void*) -> int { return is_interrupted; };
    return options_.over(defaults);
  }

  int each_prompt(int (Runner::*take)(const std::string&)) {
    if (options_.prompt) return (this->*take)(*options_.prompt);
    int code = 0;
    for (std::string line; std::getline(std::cin, line);)
      code |= (this->*take)(plain_text(line)) == 1;
    return code;
  }

  int write() {
    const Clock::time_point start = Clock::now();
    Clock::time_point first = start;
    size_t read = 0, written = 0;
    auto last = sized<vkd_text_piece>();
    const int code = stream(text_, [&](const vkd_text_piece& piece) {
      if (written++ == 0) first = Clock::now(), read = piece.read_tokens;
      show({piece.text, piece.nbytes});
      last = piece;
    });
    show("\n");
    if (!options_.chat && written == 1 && last.nbytes == 0 && last.finish == VKD_TEXT_ENDED) {
      note(std::string("the model ended the text at once") +
           (info().can_chat ? "; to have it answer the prompt, add --chat" : ""));
    }
    if (last.finish == VKD_TEXT_CACHE_FULL) note("the cache is full");
    if (last.dropped_messages > dropped_) {
      note("the cache was full, so the model no longer sees the oldest " +
           std::to_string(dropped_ = last.dropped_messages) + " messages");
    }
    const std::chrono::duration<double> reading = first - start, writing = Clock::now() - first;
    if (written > 1) {
      std::fprintf(stderr,
                   "prompt: %zu tokens, %.1f tokens/s; generated: %zu tokens, %.1f tokens/s\n",
                   read, static_cast<double>(read) / reading.count(), written,
                   static_cast<double>(written - 1) / writing.count());
    }
    return code;
  }

  vkd_text_info info() const {
    auto found = sized<vkd_text_info>();
    require(vkd_text_get_info(text_, &found));
    return found;
  }

  void start_with(const std::string& system) {
    if (info().message_count == 0)
      return require(vkd_text_add_message(text_, "system", system.data(), system.size()));
    const char *role, *content;
    size_t nbytes;
    require(vkd_text_get_message(text_, 0, &role, &content, &nbytes));
    if (role != std::string("system") || std::string_view(content, nbytes) != system) {
      throw std::runtime_error(
          "the saved conversation does not start with this system message; "
          "leave out --system, or add --keep 0");
    }
  }

  int chat() {
    if (const auto& path = options_.conversation;
        path && std::filesystem::exists(std::filesystem::u8path(*path))) {
      const std::string json = read_bytes(*path, 1 << 30);
      if (!json.empty()) require(vkd_text_restore(text_, json.data(), json.size()));
    }
    if (options_.keep) require(vkd_text_cut(text_, static_cast<size_t>(*options_.keep)));
    if (options_.variables) require(vkd_text_set_variables(text_, options_.variables->c_str()));
    if (options_.system) start_with(*options_.system);
    if (!info().can_chat) require(vkd_text_reply(text_, nullptr));  // which says why not
    if (!options_.prompt) note("type a message, or end the input to leave");
    return each_prompt(&Runner::answer);
  }

  // In a conversation, a message that is refused is left out, and the next one is taken.
  int answer(const std::string& message) {
    if (!options_.prompt && message.find_first_not_of(" \t") == message.npos) return 0;
    const size_t count = info().message_count;
    const vkd_text_options how = chosen();
    vkd_status status = vkd_text_add_message(text_, "user", message.data(), message.size());
    for (const Picture& each : pictures_) {
      if (status == VKD_OK)
        status = vkd_text_add_image(text_, each.pixels.data(), each.width, each.height);
    }
    if (status == VKD_OK) status = vkd_text_reply(text_, &how);
    if (status == VKD_INVALID_INPUT) {
      note(vkd_text_last_error());
      require(vkd_text_cut(text_, count));
      return 1;
    }
    require(status);
    pictures_.clear();
    const int code = write();
    if (options_.conversation) save(*options_.conversation);
    return code;
  }

  void save(const std::string& path) const {
    const char* json;
    require(vkd_text_save(text_, &json, nullptr));
    const runner::Draft draft(path);
    draft.write(json);
    draft.publish();
  }

  int transcribe() {
    const vkd_text_options how = chosen();
    require(vkd_text_transcribe(text_, sound_.samples.data(), sound_.samples.size(), 1, sound_.rate,
                                &how));
    sound_ = {};
    std::string language;
    bool starts_line = true;
    const int code = stream(text_, [&](const vkd_text_piece& piece) {
      language = piece.language;
      std::string_view words(piece.text, piece.nbytes);
      if (starts_line) words.remove_prefix(std::min(words.find_first_not_of(' '), words.size()));
      if (words.empty()) return;
      if (options_.timestamps) std::printf("[%.2f --> %.2f] ", piece.start, piece.end);
      show(words);
      if ((starts_line = options_.timestamps)) show("\n");
    });
    if (!options_.timestamps) show("\n");
    if (!options_.language && !language.empty())
      std::fprintf(stderr, "language: %s\n", language.c_str());
    return code;
  }

  int embed(const std::string& prompt) {
    auto embedding = sized<vkd_text_embedding>();
    require(vkd_text_embed(text_, prompt.data(), prompt.size(), &embedding));
    if (embedding.dropped_tokens) {
      note("the text is too long for the model, so its last " +
           std::to_string(embedding.dropped_tokens) + " tokens are left out");
    }
    for (size_t at = 0; at < embedding.count; ++at)
      std::printf(at ? " %.9g" : "%.9g", embedding.values[at]);
    show("\n");
    return 0;
  }

  Options options_;
  std::vector<Picture> pictures_;
  Sound sound_{};
  std::unique_ptr<vkd_text, void (*)(vkd_text*)> owned_{nullptr, vkd_text_destroy};
  vkd_text* text_ = nullptr;
  size_t dropped_ = 0;
};

int command(runner::Words words) {
  Options options = parse_options(std::move(words));
  if (!options.help && !options.version) return Runner(std::move(options)).run();
  show(options.help ? kUsage : std::string("vkd-generate ") + vkd_version() + "\n");
  return 0;
}

}  // namespace
}  // namespace vkd::generate

int VKD_MAIN(int argc, vkd::runner::Letter** argv) {
  return vkd::runner::run_command("vkd-generate", argc, argv, vkd::generate::command);
}
