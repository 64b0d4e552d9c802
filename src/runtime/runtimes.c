#include "runtime/jvm/jvm.h"
#include "runtime/php/php.h"
#include "runtime/python/python.h"
#include "runtime/ruby/ruby.h"

const struct vp_runtime *const vp_runtimes[] = {
    &vp_hotspot, &vp_python, &vp_ruby, &vp_php, NULL,
};
