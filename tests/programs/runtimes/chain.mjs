// chain.mjs ADDON: the main thread and a worker run one chain of calls until they are killed. A comment marks each line of it.
import { writeSync } from "node:fs";
import { createRequire } from "node:module";
import { Worker, isMainThread, parentPort, workerData } from "node:worker_threads";

const addon = isMainThread ? process.argv[2] : workerData;
const call = createRequire(import.meta.url)(addon);

function inner(value) {
    for (let i = 0; i < 20000; i++) value = (value * 75 + 74) % 65537; // inner
    return value;
}

function Shelf() {}

Shelf.prototype.größe = function (value) {
    const kept = [value];
    return inner(kept[0]) + 1; // Shelf.größe
};

function compare(left, right) {
    return new Shelf().größe(left) - right; // compare
}

function callback() {
    return [3, 1, 2].sort(compare).length; // callback
}

function inMain() {
    for (;;) call(callback); // inMain
}

function inWorker() {
    for (;;) call(callback); // inWorker
}

if (isMainThread) {
    new Worker(new URL(import.meta.url), { workerData: addon }).once("message", () => {
        writeSync(1, "ready\n");
        inMain();
    });
} else {
    parentPort.postMessage("ready");
    inWorker();
}
