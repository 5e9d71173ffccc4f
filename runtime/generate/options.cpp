#include "options.h"

#include <cmath>
#include <map>

namespace vkd::generate {

const char kUsage[] = R"(usage: vkd-generate MODEL.vkd --prompt TEXT [--chat] [options]
       vkd-generate MODEL.vkd --chat [options]
       vkd-generate MODEL.vkd --audio FILE [options]
       vkd-generate MODEL.vkd --embed [--prompt TEXT]

Writes a model's text to standard output as it comes.

  --prompt TEXT        the text to continue, answer or embed
  --prompt-file FILE   the same from a file in UTF-8, or with - from standard input
  --special            the prompt may spell the model's special tokens; not with --chat
  --max-new-tokens N   (default: until the model stops, or its cache is full)
  --stop TEXT          ends the text before this; may be repeated

Chatting. Each of these implies --chat.
  --chat               answers the prompt; without one, each line of standard input. Ctrl-C ends
                       an answer, and the oldest turns are dropped when the cache is full.
  --system TEXT        the system message
  --image FILE         a JPEG, PNG, BMP, GIF or PNM file for the first message; may be repeated
  --conversation FILE  goes on with the conversation in this file, and saves it after each answer
  --keep N             first cuts that conversation back to N messages
  --variables JSON     for the chat template, such as '{"enable_thinking": false}'

Sampling. The defaults are the model's generation settings.
  --temperature T      0 takes the likeliest token
  --top-k N            draws from the N likeliest tokens; 0 for all
  --top-p P            and from the fewest whose probabilities add up to P
  --min-p P            and from those at least P times as likely as the likeliest
  --repetition-penalty X
  --seed N             makes the draws repeatable

Speech and embeddings
  --audio FILE         transcribes a WAV file of any length; if built with the system's libsndfile,
                       also FLAC, Ogg and MP3
  --language CODE      such as de (default: detected)
  --translate          into English
  --timestamps         writes a line for each segment, with its start and end in seconds
  --embed              writes the prompt's embedding as a line of numbers; without a prompt, one
                       for each line of standard input

  --device DEVICE      an index or part of a name (default: $VKD_DEVICE, or else the best)
  --target NAME        force a target (default: $VKD_TARGET, or else the one that suits)
  --version            show the version and exit
  --help               show this text and exit

The exit code is 1 after a failure, 2 after a wrong command line, and 130 if Ctrl-C ends it.
)";

namespace {

using runner::UsageError;

void refuse_if(bool is_wrong, const char* fault) {
  if (is_wrong) throw UsageError(fault);
}

void require_work(Options& given) {
  const bool has_prompt = given.prompt || given.prompt_file;
  given.chat |= given.system || given.conversation || given.variables || !given.images.empty();
  refuse_if(!given.model, "no model was given");
  refuse_if(given.prompt && given.prompt_file, "give --prompt or --prompt-file, not both");
  refuse_if(given.chat + given.embed + given.audio.has_value() > 1,
            "--audio, --embed and the flags for chatting do not go together");
  refuse_if(given.audio && has_prompt, "--audio takes no prompt");
  refuse_if(!given.audio && (given.language || given.translate || given.timestamps),
            "--language, --translate and --timestamps need --audio");
  refuse_if(given.keep && !given.conversation, "--keep needs --conversation");
  const bool continues = !given.chat && !given.embed && !given.audio;
  refuse_if(given.special && !continues, "--special is only for a prompt that is continued");
  refuse_if(continues && !has_prompt, "give --prompt, --chat, --audio or --embed");
}

}  // namespace

vkd_text_options Options::over(vkd_text_options chosen) {
  if (max_new_tokens) chosen.max_new_tokens = static_cast<size_t>(*max_new_tokens);
  if (top_k) chosen.top_k = static_cast<size_t>(*top_k);
  // These would do nothing for a model that takes the likeliest token by default.
  if (chosen.temperature == 0 && (top_k || top_p || min_p)) chosen.temperature = 1;
  chosen.temperature = temperature.value_or(chosen.temperature);
  chosen.top_p = top_p.value_or(chosen.top_p);
  chosen.min_p = min_p.value_or(chosen.min_p);
  chosen.repetition_penalty = repetition_penalty.value_or(chosen.repetition_penalty);
  chosen.seed = seed.value_or(chosen.seed);
  stop_pointers_.clear();
  for (const std::string& stop : stops) stop_pointers_.push_back(stop.c_str());
  chosen.stops = stop_pointers_.data();
  chosen.stop_count = stops.size();
  chosen.parse_special = special;
  chosen.language = language ? language->c_str() : nullptr;
  chosen.translate = translate;
  chosen.timestamps = timestamps;
  return chosen;
}

Options parse_options(runner::Words words) {
  Options o;
  const std::map<std::string, bool*> switches = {{"--chat", &o.chat},
                                                 {"--embed", &o.embed},
                                                 {"--special", &o.special},
                                                 {"--translate", &o.translate},
                                                 {"--timestamps", &o.timestamps},
                                                 {"--help", &o.help},
                                                 {"-h", &o.help},
                                                 {"--version", &o.version}};
  const std::map<std::string, std::optional<std::string>*> texts = {
      {"--prompt", &o.prompt},       {"--prompt-file", &o.prompt_file},
      {"--system", &o.system},       {"--conversation", &o.conversation},
      {"--variables", &o.variables}, {"--audio", &o.audio},
      {"--language", &o.language},   {"--device", &o.device},
      {"--target", &o.target}};
  const std::map<std::string, std::optional<double>*> numbers = {
      {"--temperature", &o.temperature},
      {"--top-p", &o.top_p},
      {"--min-p", &o.min_p},
      {"--repetition-penalty", &o.repetition_penalty}};
  while (words.next()) {
    const std::string word = words.word(), flag = words.flag();
    if (switches.count(word)) {
      *switches.at(word) = true;
    } else if (texts.count(flag)) {
      *texts.at(flag) = words.value();
    } else if (numbers.count(flag)) {
      const std::string text = words.value();
      if (std::isnan(numbers.at(flag)->emplace(runner::number_in(text)))) {
        throw UsageError(flag + " needs a number, not '" + text + "'");
      }
    } else if (flag == "--max-new-tokens") {
      o.max_new_tokens = runner::count_in(flag, words.value());
    } else if (flag == "--top-k" || flag == "--keep") {
      (flag == "--keep" ? o.keep : o.top_k) = runner::count_in(flag, words.value(), 0);
    } else if (flag == "--stop" || flag == "--image") {
      (flag == "--stop" ? o.stops : o.images).push_back(words.value());
    } else if (flag == "--seed") {
      o.seed = runner::seed_in(words.value());
    } else if (word[0] == '-' || o.model) {
      throw UsageError("unexpected argument '" + word + "'");
    } else {
      o.model = word;
    }
  }
  if (!o.help && !o.version) require_work(o);
  return o;
}

}  // namespace vkd::generate
