/* A Node add-on that is one function: it calls its argument. */
#include <node_api.h>

__attribute__((noinline)) static napi_value through_addon(napi_env env, napi_callback_info call)
{
    size_t count = 1;
    napi_value callback, receiver, result = NULL;
    napi_get_cb_info(env, call, &count, &callback, &receiver, NULL);
    napi_call_function(env, receiver, callback, 0, NULL, &result);
    return result;
}

NAPI_MODULE_INIT()
{
    napi_create_function(env, NULL, 0, through_addon, NULL, &exports);
    return exports;
}
