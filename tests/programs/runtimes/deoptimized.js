// Run it with --allow-natives-syntax. `outer` has inlined `middle`, and is given up while both wait for a call. The
// interpreter then goes on with them, in frames that it did not make.
"use strict";

function spin() {
    let value = 1;
    for (let i = 0; i < 20; i++) value = (value * 75 + 74) % 65537;
    return value;
}

function giveUp(now) {
    if (!now) return;
    %DeoptimizeFunction(outer);
    require("fs").writeSync(1, "ready\n");
}

function middle(forEver) {
    giveUp(forEver);
    while (forEver) spin();
}

function outer(forEver) {
    middle(forEver);
    return 1;
}

%NeverOptimizeFunction(giveUp);
%PrepareFunctionForOptimization(outer);
%PrepareFunctionForOptimization(middle);
outer(false);
outer(false);
%OptimizeFunctionOnNextCall(outer);
outer(false);
outer(true);
