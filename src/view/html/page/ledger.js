// The ledger in plain words: what the profile holds, what it lacks and why, and what it cost.

const FAULT_WORDS = [["was lost", "were lost"], ["has no name", "have no name"],
                     ["has a stack that is cut short", "have stacks that are cut short"]];
const WORRYING_PERCENT = 1;

/** @param {Ledger} ledger */
function isWorrying(ledger) {
    return !ledger.complete || ledger.machines.some(machine => FAULT_WORDS.some((_, part) =>
        machine.faults.reduce((sum, fault) => sum + (fault.part === part ? fault.percent : 0), 0) > WORRYING_PERCENT));
}

/** @param {Reason} reason */
const explained = ({meaning, remedy}) => [`${meaning}.`, element("span", "faint", remedy && ` Advice: ${remedy}.`)];

/** @param {Fault} fault */
function describeFault(fault) {
    const {part, count, resting, percent, ofBusy} = fault, busy = count - resting, shown = busy || resting;
    const which = busy ? `(${percentText(percent)}${ofBusy ? " of the busy ones" : ""})` : "of idle time or waits";
    const more = busy && resting ? ` So do ${counted(resting, "sample")} of idle time or waits.` : "";
    const heading = `${counted(shown, "sample")} ${which} ${FAULT_WORDS[part][Number(shown > 1)]}: `;
    return element("li", "", element("b", percent > WORRYING_PERCENT ? "warn" : "", heading), ...explained(fault), more);
}

/** @param {MachineLedger} machine */
function describeMachine(machine) {
    const samples = machine.samples - machine.idleWaits, hasWaits = machine.idleWaits > 0;
    const facts = [counted(samples, "sample"), hasWaits && " of its CPUs and of tasks that waited,",
                   machine.frequency && ` at ${grouped(machine.frequency)} Hz`,
                   machine.cpus && ` on ${counted(machine.cpus, machine.kind === "host" ? "CPU" : "vCPU")}`,
                   machine.idle && `; ${grouped(machine.idle)} found it idle`, ".",
                   hasWaits && ` ${grouped(machine.idleWaits)} more are of tasks that only waited for work.`,
                   machine.release && ` Kernel: ${machine.release}.`, machine.method && ` How it was sampled: ${machine.method}.`];
    const costs = [machine.cpuSeconds && `Profiling it used ${secondsText(machine.cpuSeconds)} of CPU time. `,
                   machine.pauses && `It was paused ${counted(machine.pauses, "time")}, for ${secondsText(machine.pauseSeconds)} in all.`];
    const faults = machine.faults.map(describeFault);
    return [element("h2", "", machineText(machine)),
            element("p", "", facts.filter(Boolean).join("")), element("p", "", costs.filter(Boolean).join("")),
            faults.length ? element("ul", "", ...faults)
                          : element("p", "", machine.samples ? "No sample was lost, unnamed or cut short." : "")];
}

/** @param {Data} data */
function showLedgers(data) {
    const panel = byId("ledger");
    data.ledgers.forEach((ledger, i) => {
        const {started, seconds} = ledger, when = started ? `, from ${spanText(data, started, started + seconds)}` : "";
        const story = (seconds ? `Recorded for ${durationText(seconds)}${when}. ` : "") +
            "These figures are of the whole profile, whatever the filters.";
        panel.append(element("h2", "", data.ledgers.length > 1 ? ["The old profile", "The new profile"][i] : "The recording"),
                     element("p", "", story), element("p", "faint", element("code", "", ledger.command)));
        if (!ledger.complete)
            panel.append(element("p", "warn", "The profile is incomplete: the recording was killed, or its file is cut or damaged."));
        for (const machine of ledger.machines) panel.append(...describeMachine(machine));
        if (ledger.notes.length > 0) panel.append(element("h2", "", "Notes"));
        const notes = panel.appendChild(element("ul"));
        for (const note of ledger.notes) notes.append(element("li", "", ...explained(note)));
    });
    if (data.ledgers.some(isWorrying)) document.querySelector("[data-tab=ledger]")?.append(element("b", "warn", " !"));
}
