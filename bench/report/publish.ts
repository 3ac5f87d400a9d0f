import { mkdir, readFile, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import type { Presentation } from '../suite.js';
import { replaceRegion } from './markdown.js';

const PAGE = 'docs/performance.md';

/**
 * Rewrites the charts and the marked regions under `root`, and returns their paths. It changes nothing if a region is
 * missing, or if the page does not describe `machine`: times from two machines cannot be compared.
 */
export async function publish(presentation: Presentation, machine: string, root: string): Promise<string[]> {
  const { regions, headlines = {}, charts = {} } = presentation;
  if (!regions) return [];
  if (!(await readFile(join(root, PAGE), 'utf8')).replace(/\s+/g, ' ').includes(machine)) {
    throw new Error(
      `Cannot publish: ${PAGE} describes another machine. Write "${machine}" there, and publish every suite`,
    );
  }
  const files = new Map(Object.entries(charts).map(([name, svg]) => [`docs/charts/${name}.svg`, svg]));
  const pages = { [PAGE]: regions, 'README.md': headlines };
  for (const [path, contents] of Object.entries(pages)) {
    for (const [name, content] of Object.entries(contents)) {
      const page = replaceRegion(files.get(path) ?? (await readFile(join(root, path), 'utf8')), name, content);
      if (page === null)
        throw new Error(`Cannot publish: add <!-- bench:${name} --> and <!-- /bench:${name} --> to ${path}`);
      files.set(path, page);
    }
  }
  for (const [path, content] of files) {
    await mkdir(dirname(join(root, path)), { recursive: true });
    await writeFile(join(root, path), content);
  }
  return [...files.keys()];
}
