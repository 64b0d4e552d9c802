"""Scenes.java, for the tests on the host and in a guest."""

import re

from guests import only
from runtimes import SCRIPTS, compile_java, java_home
from support import need, run, share

SCENES = SCRIPTS / "Scenes.java"
GONE = "[unknown 0x0]_[j]"
CALLS = {
    "root": "main", "main": "play", "play": "throughC deep shapes lambdas copies garbage", "throughC": "callBack", "callBack": "calledBack",
    "calledBack": "spin", "deep": "descend", "descend": "descend spin", "shapes": "area", "area": "area", "lambdas": "applyAsLong get$Lambda <init> <clinit>",
    "applyAsLong": "lambda$lambdas$0", "lambda$lambdas$0": "spin", "get$Lambda": "<init>", "<clinit>": "<init>",
}


def build_scenes(folder, version=None):
    need("gcc")
    headers = java_home(version) / "include"
    run("gcc", "-O2", "-shared", "-fPIC", f"-I{headers}", f"-I{headers}/linux", "-o", folder / "scenes.so", SCRIPTS / "scenes_jni.c")
    return compile_java(folder, version, SCENES)


def methods(frames):
    """Of Scenes and the classes in it, without the mark."""
    return [frame[:-4] for frame in frames if frame.startswith("Scenes")]


def whole(frames):
    return "[truncated]" not in frames


def assert_true_calls(stacks):
    """From 21 on, a JVM frees replaced code at its next collection. A frame of such code has no name, and hides two calls."""
    def calls(frames):
        own = [None if frame == GONE else frame[:-4].rpartition(".")[2] for frame in frames if frame == GONE or frame.startswith("Scenes")]
        return zip(["root", *own], own)

    played = only(stacks, lambda frames: whole(frames) and "Scenes.play" in methods(frames))
    for frames, _ in played:
        assert all(callee in CALLS.get(caller, "").split() for caller, callee in calls(frames) if caller and callee), frames
        assert not re.search(r"0x|/", "".join(methods(frames)))
    assert share(played, lambda frames: any(callee and not caller for caller, callee in calls(frames))) < 3
    # Before a branch, the innermost of the inlined methods may be those of the side that is not taken.
    deepest = only(stacks, lambda frames: whole(frames) and methods(frames)[-2:] == ["Scenes.descend", "Scenes.spin"])
    assert share(deepest, lambda frames: methods(frames).count("Scenes.descend") == 101) > 90
