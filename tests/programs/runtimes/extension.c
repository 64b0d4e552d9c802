/* A Python module with functions that call back, and that work with and without the GIL. */
#include <Python.h>

static volatile unsigned long sink;

#define WORKER(name)                                                                                         \
    __attribute__((noinline, noipa)) static void name(long rounds)                                           \
    {                                                                                                        \
        while (rounds-- > 0)                                                                                 \
            sink = sink * 3 + 1;                                                                             \
    }
WORKER(work_unlocked)
WORKER(work_left)
WORKER(work_right)

static PyObject *call_back(PyObject *Py_UNUSED(module), PyObject *function)
{
    PyObject *result = PyObject_CallObject(function, NULL);
    sink++;
    return result;
}

static PyObject *unlocked(PyObject *Py_UNUSED(module), PyObject *rounds)
{
    long count = PyLong_AsLong(rounds);
    PyThreadState *state = PyEval_SaveThread();
    work_unlocked(count);
    PyEval_RestoreThread(state);
    Py_RETURN_NONE;
}

static PyObject *either(PyObject *Py_UNUSED(module), PyObject *left)
{
    (left == Py_True ? work_left : work_right)(500);
    Py_RETURN_NONE;
}

PyMODINIT_FUNC PyInit_extension(void)
{
    static PyMethodDef methods[] = {
        {"call_back", call_back, METH_O}, {"unlocked", unlocked, METH_O}, {"either", either, METH_O}, {0}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "extension", NULL, -1, methods};
    PyObject *module = PyModule_Create(&definition);
#ifdef Py_GIL_DISABLED
    PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
    return module;
}
