/* A Node add-on that is one function: it calls its argument. Node-API is a stable ABI, so it needs no
 * headers. */
#include <stddef.h>

typedef void *napi_env, *napi_value, *napi_callback_info;
int napi_get_cb_info(napi_env env, napi_callback_info call, size_t *count, napi_value *arguments,
                     napi_value *receiver, void **data);
int napi_call_function(napi_env env, napi_value receiver, napi_value function, size_t count,
                       const napi_value *arguments, napi_value *result);
int napi_create_function(napi_env env, const char *name, size_t length,
                         napi_value (*function)(napi_env, napi_callback_info), void *data,
                         napi_value *result);
napi_value napi_register_module_v1(napi_env env, napi_value exports);

static napi_value through_addon(napi_env env, napi_callback_info call)
{
    size_t count = 1;
    napi_value callback, receiver, result = NULL;
    napi_get_cb_info(env, call, &count, &callback, &receiver, NULL);
    napi_call_function(env, receiver, callback, 0, NULL, &result);
    return result;
}

napi_value napi_register_module_v1(napi_env env, napi_value exports)
{
    napi_create_function(env, NULL, 0, through_addon, NULL, &exports);
    return exports;
}
