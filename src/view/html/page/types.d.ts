// What the C files beside this folder write, and the types that the scripts share. Only the type checker reads this.
interface Reason { meaning: string; remedy: string }
/** `resting` of `count` were not busy, and have no part in `percent`. */
interface Fault extends Reason { part: number; count: number; resting: number; percent: number; ofBusy: boolean }
interface MachineLedger {
    name: string; kind: string; release: string; method: string; cpus: number; frequency: number;
    samples: number; idle: number; idleWaits: number;
    cpuSeconds: number; pauseSeconds: number; pauses: number; faults: Fault[];
}
interface Ledger {
    command: string; complete: boolean; started: number; seconds: number; machines: MachineLedger[]; notes: Reason[];
}

interface Wait { kind: string; holdsUp: boolean; process: string; callers: string; object: string }
/** See series.h. `order` is the event's place in the recording; `sampleSeconds` is 0 if it tells no time. */
interface Series {
    event: string; order: number; machine: number; sampleSeconds: number; offCpu: boolean; part?: string; wait?: Wait;
}

/** See `vp_total` in query/diff.h. Each pair is the old profile's and the new one's. */
interface Total { of: string; unit: "seconds" | "count"; old: number; new: number; significant: boolean }
interface Difference {
    threshold: number; seconds: number[];
    machines: { samples: number[]; sampleSeconds: number[]; perSample: number[]; total: Total | null }[];
}

/** See `vp_range_form` in html.h. */
interface RangeForm { oldest: string; values: string[]; fault?: Reason & { field: number } }

/** A served page that has no profile to show has no ledger, and nothing of what follows them here. */
interface Data {
    title: string; filters: string; native: boolean; form?: RangeForm;
    /** Seconds since 1970 from which it holds, and seconds east of UTC. */
    zones: { from: number; offset: number; name: string }[];
    ledgers: Ledger[];
    /** `partial`: the filters keep only some of a machine's tasks or stacks. */
    byClock: boolean; partial: boolean; slotSeconds: number; machines: { name: string; kind: string }[];
    /** The seconds of the recording from and up to which the page has its samples. */
    window: number[];
    /** In a difference there are none: series 0 is the old profile, and 1 the new. */
    series: Series[];
    /** The meaning of each part of a guest's wall time. */
    parts: Record<string, string>;
    difference?: Difference;
    /** Name, image, machine and kind; in the order in which siblings are drawn. */
    callees: [string, number, number, number][];
    images: string[]; nodes: number; counts: number; numbers: string; denominator: number; fraction: number;
}

/** All that the address holds. An empty string is the default. */
type View = Record<"tab" | "machine" | "process" | "event" | "wait" | "where" | "part" | "idle" | "widths" | "native" |
    "invert" | "search" | "regex" | "range" | "zoom" | "sort" | "function" | "theme", string>;

/** Samples that are shown, and in a difference those that they are compared with. Each is a worth, with its
 * variance: see query/weights.h. */
interface Amount { samples: number; other: number; variance: number; otherVariance: number }

/** A box of the flame graph. Inverted, it stands for many nodes: for each, `leaves` has where its samples are. */
interface Branch extends Amount {
    callee: number; parent: Branch | null; depth: number; width: number;
    nodes: number[]; leaves: number[]; children: Branch[] | null;
}
interface Box { branch: Branch; left: number; width: number }
interface FunctionRow { callee: number; self: Amount; total: Amount }

interface PartTime { seconds: number; causes: Map<string, number> }
interface LineRow { callee: number; self: number; total: number }
interface Column {
    key: string; style: string; value: (row: FunctionRow) => number | string; cell: (row: FunctionRow) => HTMLElement;
}

interface Window { DecompressionStream: new (format: string) => ReadableWritablePair<Uint8Array, Uint8Array> }
