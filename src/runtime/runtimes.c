#include "runtime/jvm/jvm.h"
#include "runtime/php/php.h"
#include "runtime/python/python.h"
#include "runtime/ruby/ruby.h"
#include "runtime/v8/v8.h"

const struct vp_runtime *const vp_runtimes[] = {&vp_hotspot, &vp_php, &vp_python, &vp_ruby, &vp_v8, NULL};
