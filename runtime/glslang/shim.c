/* The little of glslang's C interface that an export needs, behind functions that take no struct.
 * It is compiled against the headers of the very glslang that it calls. */
#include <glslang/Include/glslang_c_interface.h>
#include <glslang/Public/resource_limits_c.h>
#include <glslang/build_info.h>
#include <string.h>

#define EXPORTED __attribute__((visibility("default")))
#define SPELLED(number) #number
#define TEXT(number) SPELLED(number)

/* Gets the SPIR-V, or else the log. */
typedef void (*vkd_glslang_sink)(const void* bytes, size_t nbytes);

/* Call it once, before the first compile. Gives glslang's version. */
EXPORTED const char* vkd_glslang_start(void) {
  glslang_initialize_process();
  return TEXT(GLSLANG_VERSION_MAJOR) "." TEXT(GLSLANG_VERSION_MINOR) "." TEXT(
      GLSLANG_VERSION_PATCH);
}

static int parse(glslang_shader_t* shader, const glslang_input_t* input) {
#if GLSLANG_VERSION_MAJOR >= 16
  /* Parsing preprocesses too, but older releases have no other way to give it the text. */
  glslang_shader_set_preprocessed_code(shader, input->code);
#else
  if (!glslang_shader_preprocess(shader, input)) return 0;
#endif
  return glslang_shader_parse(shader, input);
}

/* Compiles a compute shader for Vulkan 1.1, 1.2 or 1.3. Gives 0 if glslang refuses it. */
EXPORTED int vkd_glslang_compile(const char* source, int vulkan_minor, vkd_glslang_sink sink) {
  const glslang_input_t input = {
      .language = GLSLANG_SOURCE_GLSL,
      .stage = GLSLANG_STAGE_COMPUTE,
      .client = GLSLANG_CLIENT_VULKAN,
      .client_version = vulkan_minor == 1   ? GLSLANG_TARGET_VULKAN_1_1
                        : vulkan_minor == 2 ? GLSLANG_TARGET_VULKAN_1_2
                                            : GLSLANG_TARGET_VULKAN_1_3,
      .target_language = GLSLANG_TARGET_SPV,
      .target_language_version = vulkan_minor == 1   ? GLSLANG_TARGET_SPV_1_3
                                 : vulkan_minor == 2 ? GLSLANG_TARGET_SPV_1_5
                                                     : GLSLANG_TARGET_SPV_1_6,
      .code = source,
      .default_version = 100,
      .default_profile = GLSLANG_NO_PROFILE,
      .messages = GLSLANG_MSG_SPV_RULES_BIT | GLSLANG_MSG_VULKAN_RULES_BIT,
      .resource = glslang_default_resource(),
  };
  glslang_shader_t* const shader = glslang_shader_create(&input);
  glslang_program_t* const program = glslang_program_create();
  const char* log = NULL;
  if (parse(shader, &input)) {
    glslang_program_add_shader(program, shader);
    if (!glslang_program_link(program, (int)input.messages))
      log = glslang_program_get_info_log(program);
  } else {
    log = glslang_shader_get_info_log(shader);
  }
  if (log) {
    sink(log, strlen(log));
  } else {
    glslang_spv_options_t options = {.strip_debug_info = true};
    glslang_program_SPIRV_generate_with_options(program, input.stage, &options);
    sink(glslang_program_SPIRV_get_ptr(program), 4 * glslang_program_SPIRV_get_size(program));
  }
  glslang_program_delete(program);
  glslang_shader_delete(shader);
  return log == NULL;
}
