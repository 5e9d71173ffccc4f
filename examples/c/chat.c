/* A chat in the terminal: chat MODEL.vkd */
#include <stdio.h>
#include <string.h>
#include <vkdelegate_text.h>

static int answer(vkd_text* text, const char* message, size_t nbytes) {
  vkd_text_piece piece = {.struct_size = sizeof piece};
  if (vkd_text_add_message(text, "user", message, nbytes) || vkd_text_reply(text, NULL)) return 1;
  while (!piece.finish) {
    if (vkd_text_next(text, &piece)) return 1;
    fwrite(piece.text, 1, piece.nbytes, stdout);
    fflush(stdout);
  }
  putchar('\n');
  return 0;
}

int main(int argc, char** argv) {
  if (argc != 2) {
    fputs("usage: chat MODEL.vkd\n", stderr);
    return 2;
  }
  vkd_text* text;
  int failed = vkd_text_load_file(argv[1], NULL, &text) != VKD_OK;
  static char line[1 << 16];
  while (!failed && fgets(line, sizeof line, stdin)) {
    failed = answer(text, line, strcspn(line, "\r\n"));
  }
  if (failed) fprintf(stderr, "chat: %s\n", vkd_text_last_error());
  vkd_text_destroy(text);
  return failed;
}
