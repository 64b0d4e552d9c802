// What a difference says in words. Shares cannot show work that is evenly slower, so it begins with the totals.

/** What has nothing to be compared with comes last.
 * @param {{points: number, only: string}} change */
const sizeOfChange = ({points, only}) => only ? -1 : Math.abs(points);

/** @param {Total} total @param {number} amount */
const amountText = ({unit}, amount) => unit === "seconds" ? secondsText(amount) : grouped(amount);

/** @param {Total} total */
const totalText = total => `${total.of} ${amountText(total, total.old)} → ${amountText(total, total.new)}`;

/** Its change in share, and in what the machine's total counts.
 * @param {Sums} sums @param {Amount} amount @param {number} callee @param {boolean} hasShare */
function changeWords(sums, amount, callee, hasShare) {
    const {before, after, points, testable, significant, only} = sums.change(amount, callee);
    const machine = sums.model.data.difference?.machines[sums.model.machine(callee)], total = machine?.total;
    if (only) return [`only in the ${only} one`];
    const verdict = significant ? "exceeds noise" : testable ? "within noise" : "too few samples to tell";
    const samples = sums.showsOld ? [amount.samples, amount.other] : [amount.other, amount.samples];
    // A machine's box has the time in which it stood still too, which its total leaves out.
    if (!hasShare) return total ? [`in all, ${totalText(total)}`] : [];
    return [`${percentText(before)} → ${percentText(after)} (${pointsText(points)}, ${verdict})`,
            total ? samples.map((count, side) => amountText(total, count * machine.perSample[side])).join(" → ") : ""];
}

/** @param {Total} total */
function verdictOn(total) {
    if (total.old === 0) return "";
    const ratio = total.new / total.old, change = `${ratio < 1 ? "−" : "+"}${Math.abs(100 * ratio - 100).toFixed(1)}%`;
    if (!total.significant) return element("span", "faint", `${change}, within noise`);
    const meaning = total.unit === "seconds" && ratio > 0
        ? `: ${(ratio < 1 ? 1 / ratio : ratio).toFixed(2)} times as ${ratio < 1 ? "fast" : "slow"}, if both did the same work` : "";
    return element("span", "", element("b", ratio < 1 ? "fall" : "rise", change), meaning);
}

/** @param {Page} page */
function showTotals({model, view}) {
    const {data} = model, {difference} = data;
    byId("totals").hidden = !difference;
    if (!difference) return;
    const lines = data.machines.flatMap(({name}, machine) => {
        const {samples, total} = difference.machines[machine], only = onlyIn(model, machine);
        if ((view.machine && view.machine !== name) || sumOf(samples) === 0) return [];
        const words = only ? [`only in the ${only} one, with ${counted(sumOf(samples), "sample")}`]
            : total ? [`${totalText(total)} `, verdictOn(total)]
            : [`${grouped(samples[0])} → ${counted(samples[1], "sample")}, of different events`];
        return [element("div", "", element("b", "", name), ": ", ...words)];
    });
    const spans = data.ledgers.map(({started, seconds}, side) =>
        data.byClock ? spanText(data, started, started + seconds) : durationText(difference.seconds[side]));
    byId("totals").replaceChildren(...lines, element("div", "faint", difference.seconds.every(Boolean) ? `Old: ${spans[0]}. New: ${spans[1]}.` : ""));
}
