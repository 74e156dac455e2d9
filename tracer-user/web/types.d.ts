// The data that `output/html.rs` writes into the page.

type Verdict = "leak" | "undecided" | "pool" | "transient";
type Line = (number | null)[];

interface Finding {
  verdict: Verdict; name: string; owner: string; where: string; rate: number; rateText: string;
  live: number; blocks: number; peak: number; evidence: string; notes: string[];
  curve: number[]; inBytes: boolean; span: [number, number]; axis: string;
  stack: number[]; whole: boolean; sites: number; others: string[];
}

interface Host {
  host: string; processes: number; summed_rss: number; summed_pss: number; memory: number;
  cgroup: { usage: number; limit: number | null; oom_kills: number } | null;
  shared: { name: string; rss: number; pss: number }[];
}

interface ReportData {
  headline: string; subject: string; complete: boolean; alerts: string[]; warnings: string[];
  totals: Record<Verdict, number>; findings: Finding[]; findingsLeftOut: number;
  /** Each chart is the master's line, and the workers' median, most and least. */
  charts: { axis: string; x: number[]; heap: Line[]; rss: Line[]; pss: Line[] } | null;
  heat: { columns: string[]; rows: { name: string; verdict: Verdict; inBytes: boolean; values: number[] }[] };
  /** For each view, a site's figures are its growth, live, peak and allocated bytes, and then its verdict. */
  flame: { views: string[]; sites: { stack: number[]; figures: number[][] }[]; rest: number[][]; restSites: number };
  memory: { summed_rss: number; summed_pss: number; explanation: string; hosts: Host[] };
  groups: { name: string; role: string; heap: number; rss: number; leaks: number; parts: number[] | null }[];
  /** Name, source, whether it is the user's, and whether it is Python's. */
  frames: [string, string, boolean, boolean][];
}

interface FlameNode { name: string; bytes: number; verdict: number; parent: FlameNode | null; children: Map<string, FlameNode> }
