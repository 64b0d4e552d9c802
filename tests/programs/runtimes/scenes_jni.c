/* The native method of Scenes.java: it works, and then calls Java. */
#include <jni.h>

JNIEXPORT jlong JNICALL Java_Scenes_callBack(JNIEnv *env, jclass scenes, jlong count);

__attribute__((noinline)) static jlong work_in_c(jlong count)
{
    volatile jlong value = 1;
    for (jlong i = 0; i < count; i++)
        value = (value * 75 + 74) % 65537;
    return value;
}

JNIEXPORT jlong JNICALL Java_Scenes_callBack(JNIEnv *env, jclass scenes, jlong count)
{
    jmethodID method = (*env)->GetStaticMethodID(env, scenes, "calledBack", "(J)J");
    return work_in_c(count) + (*env)->CallStaticLongMethod(env, scenes, method, count);
}
