// Each function lists what breaks one rule of the tree's structure.
import type { Module } from './modules.js';

/** A part of src/ may import only those that the table of `architecture` names after it. */
export function importsAgainstTheTable(modules: Module[], architecture: string): string[] {
  const firstCells = architecture.match(/^\| `src\/[^|]*/gm) ?? [];
  const parts = firstCells.flatMap((cell) => cell.match(/src\/[^`]+/g));
  const rankOf = (path: string) => parts.findIndex((part) => path.startsWith(part));
  const sources = modules.filter(({ path }) => path.startsWith('src/'));
  const paths = new Set(modules.map(({ path }) => path));
  const absent = parts.filter((part) => !sources.some(({ path }) => path.startsWith(part)));
  return [
    ...absent.map((part) => `${part} is in the table, but not in the tree`),
    ...sources.flatMap(({ path, imports }) => {
      if (rankOf(path) < 0) return `${path} is not in the table`;
      const upward = imports.filter(({ from }) => paths.has(from) && rankOf(from) < rankOf(path));
      return upward.map(({ from }) => `${path} imports ${from}`);
    }),
  ];
}

/** Tests count as users of an export. Those of `publicPath` need none, and a file that nobody imports is for `unusedFiles`. */
export function unusedExports(modules: Module[], publicPath: string): string[] {
  const imports = modules.flatMap((module) => module.imports);
  return modules.flatMap(({ path, exports }) => {
    const ofThis = imports.filter(({ from }) => from === path);
    if (path === publicPath || ofThis.length === 0) return [];
    const used = new Set(ofThis.flatMap(({ names }) => names));
    return exports.filter((name) => !used.has(name)).map((name) => `${path}: ${name}`);
  });
}

/** Those that no chain of imports from `entries` leads to. Only entries in src/ count for a file in src/. */
export function unusedFiles(modules: Module[], entries: string[]): string[] {
  const importsOf = new Map(modules.map(({ path, imports }) => [path, imports]));
  const reach = (starts: string[]) => {
    const reached = new Set(starts);
    for (const path of reached) for (const { from } of importsOf.get(path) ?? []) reached.add(from);
    return reached;
  };
  const isSource = (path: string) => path.startsWith('src/');
  const [byProduct, byAnything] = [reach(entries.filter(isSource)), reach(entries)];
  return [...importsOf.keys()].filter((path) => !(isSource(path) ? byProduct : byAnything).has(path));
}

export function unimportedPackages(modules: Module[], packages: string[]): string[] {
  const imported = modules.flatMap(({ imports }) => imports.map(({ from }) => `${from}/`));
  return packages.filter((name) => !imported.some((from) => from.startsWith(`${name}/`)));
}
