import { printable } from './escape.js';

export interface Gauge {
  readonly name: string;
  readonly help: string;
  /** One without a value is left out. */
  readonly samples: readonly (readonly [labels: Readonly<Record<string, string>>, value: Value])[];
}

type Value = number | boolean | null | undefined;

/** Prometheus's text format. The samples carry no timestamps, which the textfile collector refuses. */
export function formatGauges(gauges: readonly Gauge[]): string[] {
  return gauges.flatMap(({ name, help, samples }) => {
    const lines = samples.flatMap(([labels, value]) => {
      if (value === null || value === undefined) return [];
      const pairs = Object.entries(labels).map(([label, text]) => `${label}="${escapeLabel(text)}"`);
      return `${name}${pairs.length > 0 ? `{${pairs.join(',')}}` : ''} ${Number(value)}`;
    });
    return lines.length > 0 ? [`# HELP ${name} ${help}`, `# TYPE ${name} gauge`, ...lines] : [];
  });
}

/** Gives a label value for each text, numbering those that would print alike: one repeated series spoils the file. */
export function distinctLabels(): (text: string) => string {
  const taken = new Set<string>();
  return (text) => {
    let label = text;
    for (let count = 2; taken.has(escapeLabel(label)); count++) label = `${text} (${count})`;
    taken.add(escapeLabel(label));
    return label;
  };
}

// The format knows only \\, \" and \n. What `printable` would add on the way out, such as \t, has to be text by then.
function escapeLabel(text: string): string {
  return text
    .split('\n')
    .map((line) => printable(line).replace(/["\\]/g, '\\$&'))
    .join('\\n');
}
