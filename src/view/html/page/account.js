// Where each guest's wall time went, as a bar and a line of parts. A part leads to the stacks behind it.

/** @type {Record<string, string>} */
const PART_COLOURS = {running: "#4c9a52", host: "#8a6fc4", idle: "#9aa0a6", iowait: "#3d7fd1", steal: "#d9534f",
                      throttled: "#e08a1e", host_blocked: "#b5478f", unsampled: "#7a7a45"};

/** @param {Page} page @param {MachineLedger} machine @param {WallPart} part @returns {Partial<View>} */
function viewBehind(page, machine, part) {
    const view = {tab: "flame", machine: machine.name, process: part.process, event: "", search: "", zoom: "", idle: ""};
    if (part.key === "iowait" && page.model.data.events.includes("off-cpu"))
        return {...view, process: "", event: "off-cpu", search: "io_schedule|jbd2_log_wait_commit|balance_dirty_pages"};
    return part.process ? view : {...view, idle: "running", search: part.key === "host" ? "^\\[(exit |host\\])" : ""};
}

/** @param {Page} page @param {MachineLedger} machine */
function accountOf(page, machine) {
    const bar = element("div", "bar"), parts = element("div", "parts");
    for (const part of machine.wallTime) {
        const causes = part.causes.map(([name, percent]) => `${name} ${percent.toFixed(1)}%`).join(", ");
        const slice = bar.appendChild(element("span"));
        Object.assign(slice.style, {width: `${part.percent}%`, background: PART_COLOURS[part.key]});
        const button = parts.appendChild(element("button", "", swatch(PART_COLOURS[part.key]),
            ` ${part.percent.toFixed(1)}% ${part.meaning}`, element("span", "faint", causes && `: ${causes}`)));
        button.dataset.part = part.key;
        button.title = slice.title = `${part.meaning}: show the stacks behind it`;
        for (const target of [slice, button]) target.addEventListener("click", () => page.change(viewBehind(page, machine, part), true));
    }
    return element("div", "account", element("b", "", machine.name), bar, parts);
}

/** @param {Page} page */
function showAccounts(page) {
    const guests = page.model.isDiff ? [] : page.model.data.ledgers[0].machines.filter(machine => machine.wallTime.length > 0);
    byId("accounts").append(...guests.map(machine => accountOf(page, machine)));
    byId("accounts").hidden = guests.length === 0;
}
