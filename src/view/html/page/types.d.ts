// What html.c writes, and the types that the page's scripts share. Only the type checker reads this.
interface Reason { meaning: string; remedy: string }
interface Fault extends Reason { part: number; count: number; percent: number; ofBusy: boolean }
/** `process` has its samples, unless it is empty. A cause is a name and a percentage. */
interface WallPart { key: string; meaning: string; process: string; percent: number; causes: [string, number][] }
interface MachineLedger {
    name: string; kind: string; release: string; method: string; cpus: number; frequency: number;
    samples: number; idle: number; cpuSeconds: number; pauseSeconds: number; pauses: number; faults: Fault[];
    wallTime: WallPart[];
}
interface Ledger {
    command: string; complete: boolean; started: number; seconds: number; machines: MachineLedger[]; notes: Reason[];
}
interface Data {
    title: string; threshold: number; slotSeconds: number; events: string[]; ledgers: Ledger[];
    machines: { name: string; kind: string; sampleSeconds: number }[];
    /** Name, image, machine and kind. */
    callees: [string, number, number, number][];
    images: string[]; nodes: number; counts: number; numbers: string; denominator: number; fraction: number;
}

/** All that the address holds. An empty string is the default. */
type View = Record<"tab" | "machine" | "process" | "event" | "idle" | "invert" | "search" | "range" | "zoom" |
    "sort" | "function" | "theme", string>;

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

interface Window { DecompressionStream: new (format: string) => ReadableWritablePair<Uint8Array, Uint8Array> }
