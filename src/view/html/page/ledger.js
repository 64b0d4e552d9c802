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

/** @param {MachineLedger} machine */
function describeMachine(machine) {
    const facts = [counted(machine.samples, "sample"), machine.frequency && ` at ${grouped(machine.frequency)} Hz`,
                   machine.cpus && ` on ${counted(machine.cpus, machine.kind === "host" ? "CPU" : "vCPU")}`,
                   machine.idle && `, of which ${percentText(100 * machine.idle / machine.samples)} found it idle`, ".",
                   machine.release && ` Kernel: ${machine.release}.`, machine.method && ` How it was sampled: ${machine.method}.`];
    const costs = [machine.cpuSeconds && `Profiling it used ${secondsText(machine.cpuSeconds)} of CPU time. `,
                   machine.pauses && `It was paused ${counted(machine.pauses, "time")}, for ${secondsText(machine.pauseSeconds)} in all.`];
    const faults = machine.faults.map(fault => element("li", "",
        element("b", fault.percent > WORRYING_PERCENT ? "warn" : "",
                `${counted(fault.count, "sample")} (${percentText(fault.percent)}${fault.ofBusy ? " of the busy ones" : ""}) ` +
                `${FAULT_WORDS[fault.part][Number(fault.count > 1)]}: `),
        ...explained(fault)));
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
