// split.js SECONDS: 60, 30 and 10 percent of that much CPU time, in turns much shorter than a sample's period.
"use strict";

// Each inlined copy of the loop must cost the same. An emulator's jumps do not, so they are kept a small part of it.
function spin(count, value) {
    for (let i = 0; i < count; i++) {
        value = Math.sqrt(Math.sqrt(value * 75 + i) * 75 + 74);
        value = Math.sqrt(Math.sqrt(value * 75 + i) * 75 + 74);
        value = Math.sqrt(Math.sqrt(value * 75 + i) * 75 + 74);
    }
    return value | 0;
}

class Ledger {
    sixty(unit, value) {
        return spin(6 * unit, value);
    }

    thirty(unit, value) {
        return spin(3 * unit, value);
    }

    ten(unit, value) {
        return spin(unit, value);
    }

    settle(value) {
        for (let unit = 100; unit < 200; unit++) {
            value = this.ten(unit, this.thirty(unit, this.sixty(unit, value)));
        }
        return value;
    }
}

const ledger = new Ledger();
const hasTime = () => process.cpuUsage().user < Number(process.argv[2]) * 1e6;
// The compiler's threads have done their work by the end of these rounds.
for (let round = 0; round < 150 && hasTime(); round++) ledger.settle(round);
require("fs").writeSync(1, "ready\n");
while (hasTime()) ledger.settle(1);
