// Node spends about a millisecond on each module that it loads, and does so again in every thread. So each program
// becomes one CommonJS file, with the small packages that it imports. The large ones are loaded when needed, by name.
import { mkdirSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { buildSync } from 'esbuild';

const OUTPUT_DIR = 'dist/bundle';
/** What runs as a thread or a process of its own, by its name in the output. */
const PROGRAMS = {
  main: 'src/cli/start/start.ts',
  command: 'src/cli/main.ts',
  precompile: 'src/cli/start/precompile.ts',
  prefetcher: 'src/cli/start/prefetcher.ts',
  'wal-helper': 'src/cli/start/wal-helper.ts',
  'push-worker': 'src/operations/push/worker/worker.ts',
  'restore-worker': 'src/operations/restore/worker/worker.ts',
  'verify-worker': 'src/operations/verify/worker.ts',
  'transfer-thread': 'src/workers/transfer-thread.ts',
  'copy-worker': 'src/operations/copy/worker.ts',
  'events-worker': 'src/operations/events/worker.ts',
  'export-worker': 'src/operations/export/worker.ts',
  'page-worker': 'src/lazy/worker.ts',
  'file-system-thread': 'src/lazy/file-system-thread.ts',
  'wal-worker': 'src/operations/wal-push/worker.ts',
  // Not programs, but loaded by name all the same.
  'azure-storage': 'src/storage/azure/packages/azure-storage.ts',
  'azure-identity': 'src/storage/azure/packages/azure-identity.ts',
};

/** Loading compiled code takes time by its size, so the commands that PostgreSQL runs get a bundle without these. */
const OTHER_COMMANDS = [
  './src/index.ts',
  './src/operations/doctor/*',
  './src/operations/drill/*',
  './src/operations/status/status.ts',
];
/** For packages that name their licence only in package.json. */
const NOTICES = { 'node_modules/@nodable/entities': 'By Amit Gupta, under the MIT License, as fast-xml-parser is.' };
const OPTIONS = {
  outdir: OUTPUT_DIR,
  bundle: true,
  platform: 'node',
  format: 'cjs',
  define: { 'import.meta.url': 'bundleUrl' },
  banner: { js: "'use strict'; const bundleUrl = require('node:url').pathToFileURL(__filename).href;" },
  metafile: true,
  write: false,
};

const { outputFiles, metafile } = buildSync({ ...OPTIONS, entryPoints: PROGRAMS });
const forServer = buildSync({ ...OPTIONS, entryPoints: { 'wal-command': PROGRAMS.command }, external: OTHER_COMMANDS });

const files = new Map([
  ['package.json', '{ "type": "commonjs" }\n'],
  ['LICENSES.txt', licencesOf(Object.keys(metafile.inputs))],
  ...[...outputFiles, ...forServer.outputFiles].map(({ path, text }) => [basename(path), text]),
]);
mkdirSync(OUTPUT_DIR, { recursive: true });
// A command may start at any moment, as an archive_command does, and must find whole files.
for (const [name, text] of files) {
  writeFileSync(join(OUTPUT_DIR, 'draft'), text, { mode: text.startsWith('#!') ? 0o755 : 0o644 });
  renameSync(join(OUTPUT_DIR, 'draft'), join(OUTPUT_DIR, name));
}
for (const name of readdirSync(OUTPUT_DIR)) if (!files.has(name)) rmSync(join(OUTPUT_DIR, name));

function licencesOf(inputs) {
  const dirs = new Set(inputs.flatMap((path) => /^.*node_modules\/(?:@[^/]+\/)?[^/]+/.exec(path) ?? []));
  const notices = [...dirs].sort().map((dir) => {
    const file = readdirSync(dir).find((name) => /^licen[cs]e/i.test(name));
    const notice = file ? readFileSync(join(dir, file), 'utf8').trim() : NOTICES[dir];
    if (!notice) throw new Error(`${dir} has no licence file, so it cannot be bundled`);
    return `${dir.replace(/.*node_modules\//, '')}\n\n${notice}\n`;
  });
  return ['These bundles hold code of the packages below.\n', ...notices].join('\n');
}
