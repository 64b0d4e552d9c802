// Colours, numbers and elements. Names only ever become text nodes or canvas text.

const HOST_HUE = 36, GUEST_HUES = [203, 125, 268, 165, 325, 80, 235];
const KIND_NAMES = ["", "machine", "process", "idle", "stack cut short", "", "user", "", "JIT or script", "kernel", "hypervisor or host"];

/** @type {Record<string, string>} */
const PART_COLOURS = {running: "#4c9a52", host: "#8a6fc4", idle: "#9aa0a6", iowait: "#3d7fd1", steal: "#d9534f",
                      throttled: "#e08a1e", host_blocked: "#b5478f", unsampled: "#7a7a45"};

const isDark = () => document.documentElement.dataset.theme === "dark";

/** @param {string} name */
const cssColour = name => getComputedStyle(document.documentElement).getPropertyValue(name);

/** The hue tells the machine, and the shade the mode.
 * @param {Model} model @param {number} machine @param {number} kind */
function colourOf(model, machine, kind, jitter = 0, unnamed = false) {
    const firstHost = model.data.machines.findIndex(each => each.kind === "host");
    const order = machine - Number(firstHost >= 0 && machine > firstHost);
    const [hue, way, vividness] = machine === firstHost ? [HOST_HUE, 1, 1] : [GUEST_HUES[order % GUEST_HUES.length], -1, 0.8];
    const [turn, saturation, light, dark] = [
        [0, 0, 88, 26], [0, 42, 66, 36], [0, 36, 83, 27], [0, 8, 88, 23], [0, 0, 82, 30],
        [], [4, 88, 76, 38], [], [30, 68, 72, 32], [-20, 78, 70, 44], [-52, 42, 72, 44]][kind];
    const dimmed = saturation * vividness * (unnamed ? 0.3 : 1) * (isDark() ? 0.68 : 1);
    return `hsl(${hue + way * turn + 4 * jitter} ${dimmed}% ${(isDark() ? dark : light) + 3 * jitter}%)`;
}

/** FNV-1a.
 * @param {string} text */
function hashOf(text) {
    let hash = 0x811c9dc5;
    for (let i = 0; i < text.length; i++) hash = Math.imul(hash ^ text.charCodeAt(i), 0x01000193);
    return hash >>> 0;
}

/** @param {Model} model @param {number} callee */
function calleeColour(model, callee) {
    const name = model.name(callee), kind = model.kind(callee);
    const isFunction = kind >= Kind.user, hash = hashOf(name.slice(-64)) % 1009;
    return colourOf(model, model.machine(callee), kind, isFunction ? hash / 504 - 1 : 0, isFunction && name.startsWith("[un"));
}

/** Red grew and blue shrank; grey is within noise, and yellow has nothing to be compared with.
 * @param {{before: number, after: number, significant: boolean, only?: string}} change */
function changeColour({before, after, significant, only}) {
    if (only) return isDark() ? "#5c5020" : "#f3e3a1";
    if (!significant) return isDark() ? "#343a44" : "#e2e4e8";
    const strength = Math.sqrt(Math.abs(after - before) / Math.max(after, before));
    return `hsl(${after > before ? 4 : 214} ${isDark() ? 58 : 85}% ${isDark() ? 24 + 22 * strength : 90 - 24 * strength}%)`;
}

/** @param {Float64Array | number[]} numbers */
const sumOf = numbers => /** @type {number[]} */ (numbers).reduce((a, b) => a + b, 0);
/** @param {number} count */
const grouped = count => Math.round(count).toLocaleString("en");
/** @param {number} count @param {string} noun */
const counted = (count, noun) => `${grouped(count)} ${noun}${Math.round(count) === 1 ? "" : "s"}`;
/** @param {number} percent */
const percentText = percent => `${percent.toFixed(2)}%`;
/** @param {number} points */
const pointsText = points => `${points < 0 ? "−" : "+"}${Math.abs(points).toFixed(2)}`;
/** @param {number} seconds */
const secondsText = seconds => seconds < 1 ? `${Number((seconds * 1000).toPrecision(3))} ms` : `${seconds.toFixed(2)} s`;
/** @param {number} seconds */
const durationText = seconds => seconds < 600 ? secondsText(seconds)
    : seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
/** @param {{name: string, kind: string}} machine */
const machineText = ({name, kind}) => kind === "host" ? name : `${name} (${kind} guest)`;

/** @param {string} id */
const byId = id => /** @type {HTMLElement} */ (document.getElementById(id));
/** @param {string} id */
const input = id => /** @type {HTMLInputElement} */ (byId(id));

/** @template {keyof HTMLElementTagNameMap} T @param {T} tag @param {string} className @param {(Node | string)[]} children */
function element(tag, className = "", ...children) {
    const made = document.createElement(tag);
    made.className = className;
    made.append(...children);
    return made;
}

/** @param {string} className @param {() => void} action @param {(Node | string)[]} children */
function button(className, action, ...children) {
    const made = element("button", className, ...children);
    made.addEventListener("click", action);
    return made;
}

/** @param {string} className @param {HTMLElement[]} headings none for a table without a head @param {HTMLElement[]} lines */
function table(className, headings, lines) {
    const head = headings.length > 0 ? [element("thead", "", element("tr", "", ...headings))] : [], body = element("tbody");
    for (const line of lines) body.append(line);
    return element("table", className, ...head, body);
}

/** Replaces its children. If the keyboard was in it, it stays on the button with the same `data-key`, or on the whole.
 * @param {HTMLElement} parent @param {Node[]} children */
function refill(parent, ...children) {
    const focused = document.activeElement, wasWithin = focused instanceof HTMLElement && focused !== parent && parent.contains(focused);
    parent.replaceChildren(...children);
    if (wasWithin)
        ([...parent.querySelectorAll("button")].find(each => each.dataset.key && each.dataset.key === focused.dataset.key) || parent).focus();
}

/** @param {string} colour */
function swatch(colour) {
    const made = element("i", "swatch");
    made.style.background = colour;
    return made;
}

/** Clears it, and scales it so that one draws in CSS pixels.
 * @param {HTMLCanvasElement} canvas */
function freshContext(canvas) {
    canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
    canvas.height = Math.round(canvas.clientHeight * devicePixelRatio);
    const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
    context.scale(devicePixelRatio, devicePixelRatio);
    context.font = "12px system-ui, sans-serif";
    context.textBaseline = "middle";
    return context;
}
