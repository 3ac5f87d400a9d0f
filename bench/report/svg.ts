export const WIDTH = 880;
export const MARGIN = 20;

// The chart brings its own background, so it stays legible where the page's theme is not the browser's.
const STYLE = `
text { font-family: system-ui, 'Segoe UI', Helvetica, Arial, sans-serif; font-size: 13px; fill: #1f2328 }
.title { font-size: 16px; font-weight: 600 } .strong { font-weight: 600 } .note { fill: #59636e }
.card { fill: #ffffff; stroke: #d1d9e0 }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .note { fill: #9198a1 }
  .card { fill: #0d1117; stroke: #3d444d }
}`;

/** A card with a title, around `elements`. */
export function svgDocument(
  { title, subtitle, height, style = '' }: { title: string; subtitle: string; height: number; style?: string },
  elements: string[],
): string {
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" width="${WIDTH}" height="${height}" viewBox="0 0 ${WIDTH} ${height}" role="img">`,
    `<title>${escapeXml(title)}</title>`,
    `<style>${STYLE}${style}\n</style>`,
    `<rect class="card" x="0.5" y="0.5" width="${WIDTH - 1}" height="${height - 1}" rx="6"/>`,
    text(MARGIN, 32, title, 'title'),
    text(MARGIN, 52, subtitle, 'note'),
    ...elements,
    '</svg>\n',
  ].join('\n');
}

export function text(x: number, y: number, content: string, kind: string): string {
  return `<text${kind && ` class="${kind}"`} x="${x}" y="${y}">${escapeXml(content)}</text>`;
}

function escapeXml(content: string): string {
  return content.replaceAll('&', '&amp;').replaceAll('<', '&lt;').replaceAll('>', '&gt;');
}
