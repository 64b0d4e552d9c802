// split.js SECONDS: 60, 30 and 10 percent of that much CPU time, in turns much shorter than a sample's period.
"use strict";

function spin(count, value) {
    for (let i = 0; i < count; i++) value = (value * 75 + 74) % 65537;
    return value;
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

    settle(seconds) {
        let value = 1;
        while (process.cpuUsage().user < seconds * 1e6) {
            for (let i = 0; i < 200; i++) {
                const unit = 1000 + (value % 1000);
                value = this.ten(unit, this.thirty(unit, this.sixty(unit, value))) + 1;
            }
        }
    }
}

require("fs").writeSync(1, "ready\n");
new Ledger().settle(Number(process.argv[2]));
