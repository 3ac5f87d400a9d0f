import { figure } from './markdown.js';
import { MARGIN, svgDocument, text, WIDTH } from './svg.js';

export interface BarChart {
  title: string;
  subtitle: string;
  /** Side by side, each with its own scale from zero. Each row has one value for each. */
  panels: string[];
  rows: { label: string; highlighted: boolean; values: number[] }[];
}

const LABEL_WIDTH = 200;
const VALUE_WIDTH = 56;
const HEADER_HEIGHT = 96;
const ROW_HEIGHT = 28;
const BAR_HEIGHT = 18;

/** An SVG document of labelled horizontal bars. */
export function barChart({ title, subtitle, panels, rows }: BarChart): string {
  const height = HEADER_HEIGHT + rows.length * ROW_HEIGHT + MARGIN / 2;
  const panelWidth = (WIDTH - 2 * MARGIN - LABEL_WIDTH) / panels.length;
  const topOf = (row: number): number => HEADER_HEIGHT + row * ROW_HEIGHT;
  const baselineOf = (row: number): number => topOf(row) + BAR_HEIGHT - 4;

  const bars = panels.flatMap((heading, panel) => {
    const left = Math.round(MARGIN + LABEL_WIDTH + panel * panelWidth);
    const largest = Math.max(Number.MIN_VALUE, ...rows.map(({ values }) => values[panel] ?? 0));
    return [
      text(left, HEADER_HEIGHT - 12, heading, 'strong'),
      ...rows.flatMap(({ values, highlighted }, row) => {
        const value = values[panel] ?? 0;
        const width = Math.max(1, Math.round((value / largest) * (panelWidth - VALUE_WIDTH)));
        const kind = highlighted ? 'highlighted' : 'bar';
        return [
          `<rect class="${kind}" x="${left}" y="${topOf(row)}" width="${width}" height="${BAR_HEIGHT}" rx="2"/>`,
          text(left + width + 6, baselineOf(row), figure(value), highlighted ? 'strong' : ''),
        ];
      }),
    ];
  });
  return svgDocument({ title, subtitle, height }, [
    ...rows.map(({ label, highlighted }, row) => text(MARGIN, baselineOf(row), label, highlighted ? 'strong' : '')),
    ...bars,
  ]);
}
