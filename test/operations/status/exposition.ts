import { expect } from 'vitest';

const LABEL = /([a-z_]+)="((?:[^"\\\n]|\\[\\"n])*)"/g;
const SAMPLE = new RegExp(
  `^(?<name>[a-z_]+)(?:\\{(?<labels>${LABEL.source}(?:,${LABEL.source})*)\\})? (?<value>\\S+)$`,
);

/** Reads Prometheus's text format strictly: HELP and TYPE once before each family, and no series twice. */
export function parseExposition(text: string) {
  expect(text.endsWith('\n')).toBe(true);
  const samples: { name: string; labels: Record<string, string>; value: number }[] = [];
  const families: string[] = [];
  const lines = text.slice(0, -1).split('\n');
  for (let line = lines.shift(); line !== undefined; line = lines.shift()) {
    const family = /^# HELP ([a-z_]+) \S/.exec(line)?.[1];
    if (family) {
      expect(families).not.toContain(family);
      expect(lines.shift()).toBe(`# TYPE ${family} gauge`);
      families.push(family);
      continue;
    }
    const { name = '', labels = '', value } = SAMPLE.exec(line)?.groups ?? {};
    expect(name, line).toBe(families.at(-1));
    expect(Number(value), line).not.toBeNaN();
    const pairs = [...labels.matchAll(LABEL)].map(([, label, escaped = '']) => [
      label,
      escaped.replace(/\\(.)/g, (_, character) => (character === 'n' ? '\n' : character)),
    ]);
    samples.push({ name: name.replace('direct_backup_', ''), labels: Object.fromEntries(pairs), value: Number(value) });
  }
  expect(new Set(samples.map(({ name, labels }) => JSON.stringify([name, labels]))).size).toBe(samples.length);
  return samples;
}
