// Where each guest's wall time went, as a bar and a line of parts. A part leads to the stacks behind it.

const CAUSES_SHOWN = 3, MOST_IN_WORDS = 3;

/** @returns {PartTime} */
const noTime = () => ({seconds: 0, causes: new Map()});

/** By machine, then by part: its seconds in the range, and those of each cause.
 * @param {Model} model @param {[number, number] | null} range */
function wallTimes(model, range) {
    const {data, written} = model, [from, to] = range || [0, Infinity];
    const machines = data.machines.map(() => /** @type {Map<string, PartTime>} */ (new Map()));
    if (!data.series.some(series => series.part)) return machines;
    for (let i = 0; i < data.counts; i++) {
        const {part, machine, sampleSeconds} = data.series[model.countSeries[i]], seconds = model.count[i] * sampleSeconds;
        if (!part || model.countSlot[i] < from || model.countSlot[i] >= to) continue;
        const sums = machines[machine].get(part) || noTime();
        machines[machine].set(part, sums);
        sums.seconds += seconds;
        const caller = written.callee[written.parent[model.countNode[i]]];
        if (model.image(caller) === "[cause]") sums.causes.set(model.name(caller), (sums.causes.get(model.name(caller)) || 0) + seconds);
    }
    return machines;
}

/** @param {Model} model @param {string} machine @param {string} part @returns {Partial<View>} */
function viewBehind(model, machine, part) {
    // The stacks of a halted vCPU say nothing about I/O, but those of the tasks that waited do.
    const waits = part === "iowait" && model.seriesOf(machine).find(series => series.wait?.kind === "io");
    return {...WHOLE_MACHINE, machine, ...waits ? {event: waits.event, wait: "io"} : {part}};
}

/** @param {Page} page @param {number} index @param {Map<string, PartTime>} times */
function accountOf(page, index, times) {
    const machine = page.model.data.machines[index].name;
    const bar = element("div", "bar"), parts = element("div", "parts"), total = sumOf([...times.values()].map(part => part.seconds));
    let sum = 0, shown = 0;
    for (const [key, meaning] of Object.entries(page.model.data.parts)) {
        // As in query/wall_time.c, the tenths add up to 100.
        const {seconds, causes} = times.get(key) || noTime(), tenths = Math.round(1000 * (sum += seconds) / total) - shown;
        shown += tenths;
        if (!(tenths > 0)) continue;
        const named = [...causes].filter(([, time]) => 100 * time >= total).sort((a, b) => b[1] - a[1]).slice(0, CAUSES_SHOWN)
            .map(([name, time]) => `${name.replace(/^\[|\]$/g, "")} ${(100 * time / total).toFixed(1)}%`).join(", ");
        const open = () => page.change(viewBehind(page.model, machine, key));
        const slice = bar.appendChild(element("span"));
        Object.assign(slice.style, {width: `${tenths / 10}%`, background: PART_COLOURS[key]});
        slice.addEventListener("click", open);
        const control = parts.appendChild(button("link", open, swatch(PART_COLOURS[key]), ` ${(tenths / 10).toFixed(1)}% ${meaning}`,
                                                 element("span", "faint", named && `: ${named}`)));
        Object.assign(control.dataset, {part: key, key: `${key} ${machine}`});
        control.title = slice.title = `${(tenths / 10).toFixed(1)}% ${meaning}: show the stacks behind it`;
    }
    return element("div", "account", Object.assign(element("b", "", page.machineName(index)), {title: machine}), bar, parts);
}

/** They follow the machine and the range that are chosen.
 * @param {Page} page */
function showAccounts(page) {
    const {model, view, sums} = page, accounts = wallTimes(model, sums.range).flatMap((times, machine) => {
        const {name} = model.data.machines[machine];
        return times.size > 0 && (!view.machine || view.machine === name) ? [accountOf(page, machine, times)] : [];
    });
    // Of many guests, only the bars fit. Choosing a machine gives its words.
    byId("accounts").classList.toggle("many", accounts.length > MOST_IN_WORDS);
    refill(byId("accounts"), ...accounts);
    byId("accounts").hidden = accounts.length === 0;
}
