// The table of what tasks waited for. A row leads to its stacks.

/** As stream/wait.c names them.
 * @type {Record<string, string>} */
const WAIT_WORDS = {io: "disk or NFS", lock: "a lock", kernel: "the kernel", stopped: "a signal or debugger", cpu: "a CPU",
                    running: "nothing: it ran", sleep: "a sleep or an event", idle: "work to do"};

/** @param {string} kind */
const waitText = kind => Object.hasOwn(WAIT_WORDS, kind) ? WAIT_WORDS[kind] : kind;

/** @param {Page} page */
function showWaits(page) {
    const {model: {data}, sums} = page;
    // As in the report, waits come first if they keep work from being done, and for long enough to matter.
    const {from, to} = sums.span();
    /** @param {{wait: Wait, seconds: number}} row */
    const comesFirst = ({wait, seconds}) => wait.holdsUp && 100 * seconds >= to - from;
    const waits = data.series.flatMap(({wait, ...series}, i) => wait && sums.ofSeries[i] > 0
        ? [{...series, wait, seconds: sums.ofSeries[i] * series.sampleSeconds}] : [])
        .sort((a, b) => Number(comesFirst(b)) - Number(comesFirst(a)) || b.seconds - a.seconds);
    const lines = waits.slice(0, 5 * ROWS_AT_ONCE).map(({wait, event, machine, seconds}) => {
        const {name} = data.machines[machine], where = placeOf(wait);
        const line = element("tr", wait.holdsUp ? "" : "faint", element("td", "number", secondsText(seconds)), placeCell(waitText(wait.kind)),
            element("td", "name", element("button", "link", where)), placeCell(wait.process), placeCell(name, page.machineName(machine)));
        line.addEventListener("click", () => page.change({...WHOLE_MACHINE, machine: name, process: wait.process, event, wait: wait.kind, where}));
        return line;
    });
    const headings = [["number", "Time"], ["place", "Waiting for"], ["", "Where"], ["place", "Process"], ["place", "Machine"]]
        .map(([style, text]) => element("th", style, text));
    refill(byId("waits"), table("", headings, lines));
    byId("status").textContent = `${lines.length < waits.length ? `The first ${grouped(lines.length)} of ` : ""}${counted(waits.length, "wait")}. ` +
        `Times add up over tasks.${data.partial ? "" : " Tasks that only wait for work are left out."}`;
}
