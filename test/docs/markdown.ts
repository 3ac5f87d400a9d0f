import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

export const ROOT = fileURLToPath(new URL('../..', import.meta.url));

const FENCED = /^ *```(\w*)\n(.*?)^ *```$/gms;
const FENCED_OR_HEADING = new RegExp(`${FENCED.source}|^#+ ([^\\n]*)`, FENCED.flags);

export interface PageCommand {
  /** The heading that it stands under. */
  section: string;
  text: string;
  /** What a console block shows it printing. */
  output?: string;
}

export function readPage(page: string): string {
  return readFileSync(join(ROOT, page), 'utf8');
}

/** The lines of a page's sh blocks, and those after a prompt in its console blocks. */
export function commandsOf(markdown: string): PageCommand[] {
  let section = '';
  return [...markdown.matchAll(FENCED_OR_HEADING)].flatMap(([, language, body, heading]) => {
    section = heading ?? section;
    if (language === 'console') {
      const prompts = body.matchAll(/^\$ (.*)\n((?:(?!\$ ).*\n)*)/gm);
      return [...prompts].map(([, text, output]) => ({ section, text, output }));
    }
    if (!['sh', 'bash', 'shell'].includes(language)) return [];
    const lines = body.replaceAll('\\\n', ' ').split('\n');
    return lines.map((line) => ({ section, text: line.trim() })).filter(({ text }) => /^[^#]/.test(text));
  });
}

/** The targets of a page's links and images, other than URLs. */
export function relativeLinksOf(markdown: string): string[] {
  const prose = markdown.replace(FENCED, '').replace(/`[^`\n]*`/g, '');
  return [...prose.matchAll(/\]\(([^)\s]+)\)/g)].map(([, target]) => target).filter((target) => !/^\w+:/.test(target));
}

/** The anchors that GitHub gives to a page's headings, and those that the page sets itself. */
export function anchorsOf(markdown: string): string[] {
  const slugs = [...markdown.replace(FENCED, '').matchAll(/^#+ (.*)/gm)].map(([, heading]) =>
    heading
      .toLowerCase()
      .replace(/[^\p{L}\p{N}_ -]/gu, '')
      .replaceAll(' ', '-'),
  );
  const headings = slugs.map((slug, index) => {
    const earlier = slugs.slice(0, index).filter((other) => other === slug).length;
    return earlier > 0 ? `${slug}-${earlier}` : slug;
  });
  return [...headings, ...[...markdown.matchAll(/<a id="([^"]+)">/g)].map(([, id]) => id)];
}
