export type Cell = string | number;

/** A table that also reads well as plain text. Numbers are right-aligned. */
export function table(headings: string[], rows: Cell[][]): string {
  const cells = [headings, ...rows.map((row) => row.map((cell) => (typeof cell === 'string' ? cell : figure(cell))))];
  const columns = headings.map((_, column) => ({
    width: Math.max(3, ...cells.map((row) => row[column]?.length ?? 0)),
    numeric: rows.some((row) => typeof row[column] === 'number'),
  }));
  const lines = cells.map((row) =>
    columns.map(({ width, numeric }, column) => (row[column] ?? '')[numeric ? 'padStart' : 'padEnd'](width)),
  );
  const rule = columns.map(({ width, numeric }) => (numeric ? ':' : '').padStart(width, '-'));
  return lines
    .toSpliced(1, 0, rule)
    .map((line) => `| ${line.join(' | ')} |`)
    .join('\n');
}

/** About three significant digits. */
export function figure(value: number): string {
  const size = Math.abs(value);
  if (size < 0.0005) return '0';
  if (Number.isInteger(value) || size >= 100) return value.toFixed(0);
  if (size >= 10) return value.toFixed(1);
  return value.toFixed(size >= 0.1 ? 2 : 3);
}

export function paragraphs(...parts: string[]): string {
  return parts.filter((part) => part !== '').join('\n\n');
}

/** Replaces what stands between `<!-- bench:NAME -->` and `<!-- /bench:NAME -->`; null when there is no such region. */
export function replaceRegion(page: string, name: string, content: string): string | null {
  const opening = `<!-- bench:${name} -->`;
  const start = page.indexOf(opening);
  const end = page.indexOf(`<!-- /bench:${name} -->`, start);
  if (start < 0 || end < 0) return null;
  return `${page.slice(0, start)}${opening}\n\n${content}\n\n${page.slice(end)}`;
}
