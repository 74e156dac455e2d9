// The data that `output/html` writes into the page.

type Verdict = "leak" | "undecided" | "pool" | "transient";
/** A position on the chart's axis, and bytes. */
type Point = [number, number];

interface Finding {
  id: string; verdict: Verdict; name: string; owner: string; where: string;
  /** The first and the last of each run of ranks. */
  ranks: [number, number][]; onMaster: boolean; onWorkers: boolean;
  /** Bytes in a second, to sort by. */
  rate: number; rateText: string | null; inBytes: boolean;
  kept: number; keptText: string; peak: number; isPeakSummed: boolean;
  size: string; paragraphs: string[]; path: string[];
  /** Each is a rate and a name. */
  parts: [string, string][]; partCount: number;
  curve: number[]; curveOn: string; span: [number, number]; axis: string;
  /** Innermost first. The first `inside` frames are below the call that the user's line makes. */
  stack: number[]; inside: number; whole: boolean;
}

interface Cause { name: string; share: number; percent: string; where: string; finding: string | null; advice: string | null }

interface Host {
  host: string; processes: number; summed_rss: number; summed_pss: number; memory: number;
  cgroup: { usage: number; limit: number | null; oom_kills: number } | null;
  shared: { name: string; rss: number; pss: number }[];
}

interface ReportData {
  headline: string; subject: string; judgedOn: string | null; leftOut: string | null;
  complete: boolean; processes: number; failures: string[]; warnings: string[];
  growth: { whole: string | null; explained: string; once: string | null; causes: Cause[]; causeCount: number };
  totals: Record<Verdict | "suppressed", number>;
  /** `counts` has all that there are of each verdict, the worst first. A frame is its name, its source, and whether it is the user's. */
  findings: { rows: Finding[]; counts: number[]; frames: [string, string, boolean][] };
  charts: {
    axis: string; judged: [number, number]; isFoundLoop: boolean;
    processes: { name: string; role: string; heap: Point[]; rss: Point[]; pss: Point[] }[];
  } | null;
  heat: { columns: string[]; rows: { name: string; verdict: Verdict; inBytes: boolean; values: number[] }[] };
  flame: {
    views: string[]; metrics: string[]; names: string[];
    /** Each is its parent, its name, and the row of the sites that end there. The first is the root. */
    nodes: [number, number, number][];
    /** For each view, an index into `figures`. Empty where there are no sites. */
    rows: number[][];
    /** For each metric, bytes and then a verdict. */
    figures: number[][];
    /** The name and the row of each function that the tree does not have whole. */
    totals: [number, number][];
  };
  memory: { summed_rss: number; summed_pss: number; explanation: string; hosts: Host[] };
  groups: { name: string; role: string; heap: number; rss: number; leaks: number; growth: string | null; example: string; parts: number[] | null }[];
}

// What the scripts pass among themselves.

interface FlameNode { name: number; bytes: number; verdict: number; parent: FlameNode | null; children: Map<number, FlameNode> }
interface Column { name: string; note: string; key: (finding: Finding) => number | string; isNumber?: boolean }
interface Chart {
  title: string; note: string; axis: string; data: import("uplot").AlignedData; lines: import("uplot").Series[];
  show: (value: number, digits?: number) => string; shaded?: [number, number];
}
