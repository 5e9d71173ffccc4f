/* vkdelegate: runs .vkd programs on a Vulkan device.
 *
 * No function prints, aborts or throws. One that can fail returns a vkd_status, and
 * vkd_last_error() then has the reason. Modules may be used from any thread; calls on one module
 * take turns, and a callback may not run, reset or free the module that calls it.
 *
 * Vulkan drivers do not survive fork(). In a child that was forked while a module was loaded,
 * whatever needs a device fails, and vkd_destroy does nothing.
 *
 * Structs only ever grow at their end. Zero one and set its struct_size to its sizeof before
 * handing it in; fields that the other side does not know are left at zero.
 */
#ifndef VKDELEGATE_H
#define VKDELEGATE_H

#include <stddef.h>
#include <stdint.h>

#if defined(_WIN32) && defined(VKD_BUILDING)
#define VKD_API __declspec(dllexport)
#elif !defined(_WIN32) && defined(__GNUC__)
#define VKD_API __attribute__((visibility("default")))
#else
#define VKD_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef enum vkd_status {
  VKD_OK = 0,
  VKD_INVALID_ARGUMENT = 1, /* this API was misused */
  VKD_IO_ERROR = 2,
  VKD_INVALID_PROGRAM = 3, /* not a .vkd file, a damaged one, or one of a newer format */
  VKD_NO_DEVICE = 4,       /* no loader, no driver, or no device by that name */
  VKD_UNSUPPORTED = 5,     /* this device or this caller cannot run the program */
  VKD_INVALID_INPUT = 6,   /* a wrong dtype, size, index or value */
  VKD_OUT_OF_MEMORY = 7,
  VKD_DEVICE_ERROR = 8, /* the device was lost or timed out; the module must be loaded again */
  VKD_HOST_OPERATOR_FAILED = 9,
  VKD_INTERNAL_ERROR = 10,
  VKD_CANCELLED = 11 /* by should_stop or on_progress */
} vkd_status;

/* A few words for it, such as "out of memory". Never NULL. */
VKD_API const char* vkd_status_text(int32_t status);
/* The library's version, such as "0.1.0". */
VKD_API const char* vkd_version(void);
/* One line on the calling thread's latest failure. Valid until that thread's next failure. */
VKD_API const char* vkd_last_error(void);

/* ---- Tensors ---- */

typedef enum vkd_dtype {
  VKD_FLOAT32 = 0,
  VKD_FLOAT16 = 1,
  VKD_BFLOAT16 = 2,
  VKD_FLOAT64 = 3,
  VKD_BOOL = 4,
  VKD_INT8 = 5,
  VKD_UINT8 = 6,
  VKD_INT16 = 7,
  VKD_INT32 = 8,
  VKD_INT64 = 9,
  VKD_COMPLEX64 = 10,
  VKD_COMPLEX128 = 11
} vkd_dtype;

/* PyTorch's name for it, such as "float32"; NULL for a value that is no dtype. */
VKD_API const char* vkd_dtype_name(int32_t dtype);
/* Bytes per element; 0 for a value that is no dtype. */
VKD_API size_t vkd_dtype_size(int32_t dtype);

enum { VKD_MAX_RANK = 16 };

/* A tensor in host memory or in a VkBuffer. A plain number travels as a tensor of rank 0. */
typedef struct vkd_tensor {
  size_t struct_size;
  int32_t dtype; /* a vkd_dtype */
  uint32_t rank;
  int64_t shape[VKD_MAX_RANK];
  const int64_t* strides; /* in elements, one per axis; NULL for row-major */
  void* data;
  /* In place of `data`, for a module on a vkd_vulkan_device: a VkBuffer of that device, its size,
   * and where the tensor starts in it. The tensor must be dense in its port's dim_order, and the
   * buffer needs TRANSFER_SRC usage for an input and TRANSFER_DST for an output. Work that was
   * submitted to the queue before the run is seen by it, and work that is submitted after it sees
   * the outputs. The buffer is not used after the run. */
  uint64_t buffer;
  uint64_t buffer_nbytes;
  uint64_t buffer_offset;
  /* The buffer's VkBufferUsageFlags. Shaders use the tensor in place if these include the port's
   * in_place_usage, the offset is a multiple of 256, and the buffer has room for the tensor's
   * bytes rounded up to 16, all of which an output may overwrite. Otherwise, and for an output
   * that overlaps an input, the tensor is copied on the device. */
  uint64_t buffer_usage;
  /* Any number below 2^63 that changes whenever `buffer` names a new VkBuffer. It lets recorded
   * commands be replayed. 0: they are recorded for each run. */
  uint64_t buffer_id;
} vkd_tensor;

/* ---- Devices ---- */

typedef enum vkd_device_type {
  VKD_DEVICE_OTHER = 0,
  VKD_DEVICE_INTEGRATED_GPU = 1,
  VKD_DEVICE_DISCRETE_GPU = 2,
  VKD_DEVICE_VIRTUAL_GPU = 3,
  VKD_DEVICE_SOFTWARE = 4
} vkd_device_type;

typedef struct vkd_device_info {
  size_t struct_size;
  uint32_t index;
  int32_t type; /* a vkd_device_type */
  const char* name;
  const char* driver;
} vkd_device_info;

/* Calls `visit` for each Vulkan 1.1 device that can compute. `info` lasts for that call. */
VKD_API vkd_status vkd_list_devices(void (*visit)(void* user, const vkd_device_info* info),
                                    void* user);

/* The types of <vulkan/vulkan.h>, which this header does not need. */
struct VkInstance_T;
struct VkPhysicalDevice_T;
struct VkDevice_T;
struct VkQueue_T;
struct VkDeviceCreateInfo;

/* A device that the application opened. Its handles must outlive the module. */
typedef struct vkd_vulkan_device {
  size_t struct_size;
  struct VkInstance_T* instance;
  struct VkPhysicalDevice_T* physical_device;
  struct VkDevice_T* device;
  struct VkQueue_T* queue;
  uint32_t queue_family; /* must be able to compute */
  uint32_t api_version;  /* as in the instance's VkApplicationInfo; at least Vulkan 1.1 */
  /* What the device was created with, read while loading. Only the features and extensions that
   * it enables count when a target is chosen. NULL: none. */
  const struct VkDeviceCreateInfo* create_info;
  /* Called around each vkQueueSubmit, for an application that uses the queue on other threads.
   * Without them, modules take turns on the queue among themselves only. */
  void* user;
  void (*lock_queue)(void* user);
  void (*unlock_queue)(void* user);
} vkd_vulkan_device;

/* ---- Loading ---- */

typedef enum vkd_log_level { VKD_LOG_WARNING = 0, VKD_LOG_ERROR = 1 } vkd_log_level;

/* An operator that was left on the host. The callback fills in each result, whose memory stays
 * its own and must last until the next callback or the end of the run. The arguments' data lasts
 * only for the callback. */
typedef struct vkd_host_call {
  size_t struct_size;
  const char* name;        /* such as "aten.tanh.default" */
  const char* description; /* JSON: where the arguments go, and the constant ones */
  const vkd_tensor* const* arguments;
  size_t argument_count;
  vkd_tensor* const* results;
  size_t result_count;
} vkd_host_call;

typedef enum vkd_switch { VKD_DEFAULT = 0, VKD_OFF = 1, VKD_ON = 2 } vkd_switch;

typedef struct vkd_load_options {
  size_t struct_size;
  /* An index or part of a name. NULL: $VKD_DEVICE, or else the best device, real GPUs first. */
  const char* device;
  /* A target's name. NULL: $VKD_TARGET, or else the first that fits and suits the device. */
  const char* target;
  /* Passed to the callbacks, which must stay callable until the module is destroyed. */
  void* user;
  void (*log)(void* user, vkd_log_level level, const char* message);
  /* Returns 0 on success. Without it, a program that has host operators is refused. */
  int (*run_host_operator)(void* user, const vkd_host_call* call);
  /* A folder for compiled pipelines and the results of checks and tuning, in UTF-8; "" for none.
   * NULL: $VKD_CACHE_DIR, or else the user's cache folder, where the system has one. */
  const char* cache_dir;
  /* The application's own device, which takes the place of `device`. NULL: the runtime opens one,
   * which all modules on that GPU share. */
  const vkd_vulkan_device* vulkan_device;
  /* A PFN_vkGetInstanceProcAddr, cast, through which all of Vulkan is reached; for a driver that is
   * linked in. NULL: the system's loader is opened. */
  void (*get_instance_proc_addr)(void);
  /* How long one submission may take. 0: $VKD_TIMEOUT_MS, or else a minute, and no limit on a
   * software driver. */
  uint64_t timeout_ms;
  /* A vkd_switch: whether a program's first load on a device checks its target's results, and
   * falls back to another if they are wrong. By default $VKD_SELF_CHECK, which is 0 or 1, decides;
   * without it, software drivers are not checked and all others are. */
  int32_t self_check;
  /* Unless 0, the load times the program's targets and kernels, and takes the fastest. Later loads
   * take those too. What does not fit into the budget is left for the next load that tunes. */
  int32_t tune;
  uint64_t tune_budget_ms; /* 0: a minute */
  /* Unless 0, runs are cut into submissions of about this time or less, as measured on the device,
   * so that other work such as the display's can come between them. */
  double max_submission_ms;
  /* Called on the loading thread, with a fraction that never falls and ends at 1. Anything but 0
   * ends the load with VKD_CANCELLED. */
  int (*on_progress)(void* user, double fraction);
  /* Unless 0, the load builds every pipeline, so that no run waits for a compiler. Otherwise one
   * for another method than the first, a branch or a dynamic size is built at its first use. */
  int32_t precompile;
} vkd_load_options;

typedef struct vkd_module vkd_module;

/* `path` is UTF-8, and `options` may be NULL. Neither the file nor `data` is needed afterwards. */
VKD_API vkd_status vkd_load_file(const char* path, const vkd_load_options* options,
                                 vkd_module** module);
VKD_API vkd_status vkd_load_memory(const void* data, size_t nbytes, const vkd_load_options* options,
                                   vkd_module** module);
/* The same for `nbytes` at `offset` of an open file, such as an Android asset. The descriptor stays
 * open, and except on Windows its position stays where it is. */
VKD_API vkd_status vkd_load_descriptor(int descriptor, uint64_t offset, uint64_t nbytes,
                                       const vkd_load_options* options, vkd_module** module);
/* Frees the module and its device memory. No call on it may be under way. NULL is ignored.
 * It first waits for work that is left on the device. If that times out, the
 * memory cannot safely be freed; it is left, and a warning is logged. */
VKD_API void vkd_destroy(vkd_module* module);

/* A device, and which of a program's targets it could run. Arrays of one count go side by side. */
typedef struct vkd_survey {
  size_t struct_size;
  const vkd_device_info* device;
  uint32_t device_id;    /* Vulkan's deviceID */
  size_t property_count; /* those that targets are chosen by */
  const char* const* property_names;
  const int64_t* property_values;
  size_t extension_count; /* Vulkan's, that the device offers */
  const char* const* extensions;
  size_t target_count; /* the program's, in its order of preference */
  const char* const* targets;
  const char* const* obstacles; /* why the device cannot run each; NULL where it can */
  const char* default_target;   /* what a load takes unless it is told; NULL if none fits */
} vkd_survey;

/* Verifies the file and picks a device as vkd_load_file does, and calls `visit` once. It does not
 * open the device or build a shader. `survey` lasts for that call. */
VKD_API vkd_status vkd_survey_file(const char* path, const vkd_load_options* options,
                                   void (*visit)(void* user, const vkd_survey* survey), void* user);

/* ---- Asking a module. Strings last as long as it does. ---- */

typedef enum vkd_verdict {
  VKD_UNCHECKED = 0, /* the check is off, or the program has nothing to check with */
  VKD_PASSED = 1,
  VKD_PASSED_EARLIER = 2 /* as the cache folder remembers */
} vkd_verdict;

typedef struct vkd_module_info {
  size_t struct_size;
  const vkd_device_info* device;
  const char* target;
  size_t method_count;
  uint64_t constant_bytes; /* device memory that holds prepacked constants */
  uint64_t memory_bytes;   /* activations, scratch and state, as allocated now */
  uint64_t allocations;    /* of device memory, since the load began */
  uint64_t recordings;     /* of command buffers, since the load began */
  uint64_t dispatches;     /* that runs have executed on the device */
  uint64_t submissions;    /* to the queue, since the load began */
  uint64_t copied_bytes;   /* of inputs and outputs, that runs have copied on the device */
  uint64_t tuned_kernels;  /* dispatches that tuning has given another target's kernel */
  int32_t self_check;      /* a vkd_verdict */
  uint64_t pipelines;      /* built so far, for runs */
} vkd_module_info;

typedef struct vkd_method_info {
  size_t struct_size;
  const char* name;
  const char* signature; /* JSON: how the flat inputs and outputs nest in Python */
  size_t input_count;
  size_t output_count; /* the model's outputs, then the new values of inputs that it mutates */
} vkd_method_info;

typedef struct vkd_port_info {
  size_t struct_size;
  const char* name;
  int32_t dtype;
  uint32_t rank;
  int64_t min_shape[VKD_MAX_RANK];
  int64_t max_shape[VKD_MAX_RANK]; /* -1 where there is no bound */
  uint8_t dim_order[VKD_MAX_RANK]; /* the layout that is a plain copy, outermost axis first */
  /* The VkBufferUsageFlags that let shaders use this port's buffer in place; 0 if none would. */
  uint64_t in_place_usage;
  /* On a device that shares the host's memory, where shaders use this port, or else NULL. It has
   * room for max_shape, and lasts as long as the module. A tensor that has this `data` must be
   * dense in dim_order, and is not copied at all. Leave the memory alone while a run is under way.
   */
  void* memory;
  /* For an output in a dict or a named tuple, its key, such as "boxes" or "0.boxes"; else "". */
  const char* key;
} vkd_port_info;

VKD_API vkd_status vkd_get_module_info(vkd_module* module, vkd_module_info* info);
VKD_API vkd_status vkd_get_method_info(vkd_module* module, size_t method, vkd_method_info* info);
VKD_API vkd_status vkd_get_input_info(vkd_module* module, size_t method, size_t index,
                                      vkd_port_info* info);
VKD_API vkd_status vkd_get_output_info(vkd_module* module, size_t method, size_t index,
                                       vkd_port_info* info);
VKD_API vkd_status vkd_find_method(vkd_module* module, const char* name, size_t* method);
/* Bytes that the export attached under a name. `data` becomes NULL if there are none. */
VKD_API vkd_status vkd_get_attachment(vkd_module* module, const char* name, const void** data,
                                      size_t* nbytes);
/* One of the properties that targets are chosen by, such as "vendorID". */
VKD_API vkd_status vkd_get_device_property(vkd_module* module, const char* name, int64_t* value);

/* ---- Running ---- */

typedef struct vkd_dispatch_time {
  size_t struct_size;
  const char* label; /* the operator and its source line */
  double seconds;    /* by the device's clock */
  double operations; /* exact for matrix products, and an estimate for other kernels */
  uint64_t nbytes;   /* of all its operands */
} vkd_dispatch_time;

/* A VkSemaphore of the module's vkd_vulkan_device. */
typedef struct vkd_semaphore {
  uint64_t handle;
  uint64_t value; /* for a timeline semaphore; 0 for a binary one */
} vkd_semaphore;

typedef struct vkd_call {
  size_t struct_size;
  size_t method;
  const vkd_tensor* const* inputs;
  size_t input_count;
  /* An output that has data must have the result's dtype and shape. For one that has none, the
   * runtime fills those in; unless the output has a buffer, it then calls `allocate`, which sets
   * data and may set strides. */
  vkd_tensor* const* outputs;
  size_t output_count;
  void* user;
  int (*allocate)(void* user, size_t index, vkd_tensor* output); /* returns 0 on success */
  /* If set, the run is profiled: no two dispatches overlap, and each is reported, in order. */
  void (*on_dispatch)(void* user, const vkd_dispatch_time* time);
  /* If set, it is called on this thread about every 50 ms, and anything but 0 ends the run with
   * VKD_CANCELLED. Up to two submissions may then still be running, which the next call waits for;
   * a run that is copying to or from buffers waits for them itself. */
  int (*should_stop)(void* user);
  /* The device waits for the first before the run, and signals the second after it. It does so
   * even for a call that fails, unless the failure is VKD_DEVICE_ERROR, or is about the module or
   * the semaphores themselves. */
  const vkd_semaphore* wait_semaphores;
  size_t wait_count;
  const vkd_semaphore* signal_semaphores;
  size_t signal_count;
} vkd_call;

/* Runs a method and waits for it. Inputs, and outputs of a fixed shape, are checked before anything
 * runs. A later failure may leave mutable buffers partly updated, which vkd_reset mends; after any
 * but VKD_DEVICE_ERROR, the module can be run again. */
VKD_API vkd_status vkd_run(vkd_module* module, const vkd_call* call);

/* Starts a run, and returns once the device has been given all of it. That takes a wait only where
 * the host needs a value from the device, as for a branch or a host operator. The outputs' shapes
 * are then filled in, and `call` and the inputs' `data` are no longer needed. Buffers and the
 * outputs' `data` are in use until the run has ended.
 *
 * The run ends in vkd_wait, in a vkd_poll that finds it done, or at the start of the module's next
 * run or reset. That call stores the outputs, or reports the run's failure and does no more. */
VKD_API vkd_status vkd_submit(vkd_module* module, const vkd_call* call);
/* Never waits. With no run under way, `is_done` becomes 1. */
VKD_API vkd_status vkd_poll(vkd_module* module, int* is_done);
VKD_API vkd_status vkd_wait(vkd_module* module);

/* Puts mutable buffers back to their exported values, and random numbers back to their seed. */
VKD_API vkd_status vkd_reset(vkd_module* module);

/* The random numbers of the runs that follow depend on this seed alone, on every device and target.
 * A module starts with a seed from the system. One that draws no numbers ignores it. */
VKD_API vkd_status vkd_seed(vkd_module* module, uint64_t seed);

#ifdef __cplusplus
}
#endif

#endif /* VKDELEGATE_H */
