import { figure } from './markdown.js';
import { MARGIN, svgDocument, text, WIDTH } from './svg.js';

export interface TimeChart {
  title: string;
  subtitle: string;
  /** One above the other, over one time axis. */
  panels: TimePanel[];
}

export interface TimePanel {
  heading: string;
  /** A linear scale starts at zero. A log scale draws zero on its lowest line. */
  scale: 'linear' | 'log';
  /** Up to three are told apart; the first stands out. */
  series: { label: string; points: Point[] }[];
  /** Values that the scale must also reach, so that panels can share one. */
  including?: number[];
  shaded?: { fromSeconds: number; toSeconds: number };
}

export type Point = [seconds: number, value: number];

const HEADER_HEIGHT = 66;
const HEADING_HEIGHT = 30;
const PLOT_HEIGHT = 96;
const FOOTER_HEIGHT = 36;
const LEGEND_WIDTH = 120;
const LEFT = MARGIN + 44;
const RIGHT = WIDTH - MARGIN - 12;
const TIME_STEPS_MAX = 12;
const VALUE_STEPS_MAX = 4;

const STYLE = `
.end { text-anchor: end } .middle { text-anchor: middle } .grid { stroke: #9aa4af; stroke-opacity: 0.35 }
.shade { fill: #9aa4af; fill-opacity: 0.18 } polyline { fill: none; stroke-width: 1.5; stroke-linejoin: round }
.series0 { stroke: #2f81f7; stroke-width: 2 } .series1 { stroke: #848d97 } .series2 { stroke: #db6d28; stroke-dasharray: 5 3 }`;

/** An SVG document of lines over time. */
export function timeChart({ title, subtitle, panels }: TimeChart): string {
  const times = panels.flatMap(({ series }) => series.flatMap(({ points }) => points.map(([seconds]) => seconds)));
  const first = Math.min(0, ...times);
  const last = Math.max(1, ...times);
  const x = (seconds: number): number => Math.round(LEFT + ((seconds - first) / (last - first)) * (RIGHT - LEFT));
  const topOf = (panel: number): number => HEADER_HEIGHT + panel * (HEADING_HEIGHT + PLOT_HEIGHT);
  const bottom = topOf(panels.length);
  const ticks = linearTicks(first, last, TIME_STEPS_MAX).filter((seconds) => seconds >= first && seconds <= last);
  return svgDocument({ title, subtitle, height: bottom + FOOTER_HEIGHT, style: STYLE }, [
    ...panels.flatMap((panel, index) => drawPanel(panel, topOf(index) + HEADING_HEIGHT, x)),
    ...ticks.map((seconds) => text(x(seconds), bottom + 20, `${figure(seconds)} s`, 'note middle')),
  ]);
}

function drawPanel(panel: TimePanel, top: number, x: (seconds: number) => number): string[] {
  const { heading, scale, series, including = [], shaded } = panel;
  const values = [...including, ...series.flatMap(({ points }) => points.map(([, value]) => value))];
  const ticks = scale === 'log' ? logTicks(values) : linearTicks(0, Math.max(0, ...values) || 1, VALUE_STEPS_MAX);
  const project = scale === 'log' ? Math.log10 : Number;
  const low = project(Number(ticks[0]));
  const high = project(Number(ticks.at(-1)));
  const y = (value: number): number =>
    Math.round(top + PLOT_HEIGHT * (1 - Math.max(0, project(value) - low) / (high - low)));
  const shade = (left: number, right: number): string =>
    `<rect class="shade" x="${left}" y="${top}" width="${right - left}" height="${PLOT_HEIGHT}"/>`;
  return [
    text(LEFT, top - 8, heading, 'strong'),
    ...(shaded ? [shade(x(shaded.fromSeconds), x(shaded.toSeconds))] : []),
    ...ticks.flatMap((tick) => [
      `<path class="grid" d="M${LEFT} ${y(tick)}H${RIGHT}"/>`,
      text(LEFT - 6, y(tick) + 4, String(tick), 'note end'),
    ]),
    ...series.flatMap(({ label, points }, index) => {
      const line = (path: string): string => `<polyline class="series${index}" points="${path}"/>`;
      const legend = RIGHT - (series.length - index) * LEGEND_WIDTH;
      return [
        line(points.map(([seconds, value]) => `${x(seconds)},${y(value)}`).join(' ')),
        line(`${legend},${top - 12} ${legend + 18},${top - 12}`),
        text(legend + 24, top - 8, label, 'note'),
      ];
    }),
  ];
}

/** Round numbers, from at or below `low` to at or above `high`. */
function linearTicks(low: number, high: number, stepsMax: number): number[] {
  const least = (high - low) / stepsMax;
  const decade = 10 ** Math.floor(Math.log10(least));
  const step = decade * ([1, 2, 5].find((factor) => factor * decade >= least) ?? 10);
  return wholeNumbers(Math.floor(low / step), Math.ceil(high / step)).map((n) => Number((n * step).toPrecision(12)));
}

function logTicks(values: number[]): number[] {
  const exponents = values.filter((value) => value > 0).map(Math.log10);
  const low = exponents.length > 0 ? Math.floor(Math.min(...exponents)) : 0;
  return wholeNumbers(low, Math.ceil(Math.max(low + 1, ...exponents))).map((exponent) => Number(`1e${exponent}`));
}

function wholeNumbers(first: number, last: number): number[] {
  return Array.from({ length: last - first + 1 }, (_, index) => first + index);
}
