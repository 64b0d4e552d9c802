// Times of day, in the zone of the machine that made the page.

/** @param {Data} data @param {number} moment seconds since 1970 */
function zoneAt({zones}, moment) {
    const ordered = [...zones].sort((a, b) => b.from - a.from);
    return ordered.find(zone => zone.from <= moment) || ordered.pop() || {offset: 0, name: "UTC"};
}

/** @param {Data} data @param {number} moment */
function clockAt(data, moment) {
    const {offset, name} = zoneAt(data, moment), date = new Date(Math.round((moment + offset) * 1000));
    const [day, time] = (Number.isNaN(date.getTime()) ? "?T?" : date.toISOString()).split("T");
    return {day, time: time.slice(0, 8), fraction: time.slice(8, 12), zone: name};
}

/** @param {Data} data @param {number} from @param {number} to */
function spanText(data, from, to) {
    const [first, last] = [from, to].map(moment => clockAt(data, moment)), isShort = to - from < 2;
    return [first.day, first.time + (isShort ? first.fraction : ""), first.zone !== last.zone && first.zone, "to",
            first.day !== last.day && last.day, last.time + (isShort ? last.fraction : ""), last.zone].filter(Boolean).join(" ");
}

const CLOCK_STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400];

/** Round times on an axis of that many seconds, with at least `least` between them. `at` counts from its start.
 * @param {Data} data @param {number} seconds @param {number} least */
function ticksOf(data, seconds, least) {
    const unit = 10 ** Math.floor(Math.log10(least)), {started} = data.ledgers[0], ticks = [];
    const step = data.byClock ? CLOCK_STEPS.find(each => each >= least) || 86400 * Math.ceil(least / 86400)
        : unit * ([1, 2, 5].find(n => n * unit >= least) || 10);
    const late = data.byClock ? (started + zoneAt(data, started).offset) % step : 0;
    for (let at = late && step - late; at < seconds - least * 0.7; at += step) {
        const {day, time} = clockAt(data, started + at);
        ticks.push({at, text: !data.byClock ? `${Number(at.toFixed(3))} s` : time === "00:00:00" ? day : step < 60 ? time : time.slice(0, 5)});
    }
    return ticks;
}
