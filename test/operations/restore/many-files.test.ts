import { spawn } from 'node:child_process';
import * as fs from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { push } from '../../../src/index.js';
import { UNFINISHED_MARKER } from '../../../src/operations/restore/target/unfinished-marker.js';
import { CLI_PATH } from '../../support/cli.js';
import { outcomeOf } from '../../support/servers/processes.js';
import { tempDir } from '../../support/temp.js';
import { describeTree, MIB, noise, treeOf } from '../../support/trees.js';

const FILES = 10_000;
const EXT4_AND_XFS = [0xef53, 0x58465342];

let dir: string;
let repo: string;
let backedUp: Record<string, string>;
let syncsInBulk: boolean;

beforeAll(async () => {
  const names = Array.from({ length: FILES }, (_, i) => [`crowd/${i}`, i % 50 ? '' : noise(i + 1, i)]);
  [dir, repo] = [await treeOf({ ...Object.fromEntries(names), sparse: noise(100) }), await tempDir()];
  fs.truncateSync(join(dir, 'sparse'), 20 * MIB);
  fs.appendFileSync(join(dir, 'sparse'), 'the end');
  await push({ dir, repos: [repo] });
  backedUp = describeTree(dir);
  syncsInBulk = EXT4_AND_XFS.includes(fs.statfsSync(dir).type);
});

async function tracedRestore(args: string[], straceArgs: string[] = []) {
  const trace = join(await tempDir(), 'trace');
  const strace = ['-fy', '--seccomp-bpf', '-o', trace, '--trace=fsync,syncfs,unlink,unlinkat', ...straceArgs];
  const child = spawn('strace', [...strace, process.execPath, CLI_PATH, 'restore', ...args, '--repo', repo]);
  return { ...(await outcomeOf(child)), calls: fs.readFileSync(trace, 'utf8').split('\n') };
}

test('very many files and a sparse one come back, with one sync for all that are small', async () => {
  const copy = await tempDir();
  const { status, stderr, calls } = await tracedRestore([copy]);

  expect(status, stderr).toBe(0);
  expect(describeTree(copy)).toEqual(backedUp);
  expect(fs.statSync(join(copy, 'sparse')).blocks * 512).toBeLessThan(3 * MIB);
  expect(calls.filter((call) => /fsync\(.*crowd\//.test(call))).toHaveLength(syncsInBulk ? 0 : FILES);
  const milestones = [
    /fsync\(.*sparse>/,
    ...(syncsInBulk ? [/syncfs\(/] : []),
    new RegExp(`unlink.*${UNFINISHED_MARKER}"`),
  ];
  expect(calls.flatMap((call) => milestones.filter((milestone) => milestone.test(call)))).toEqual(milestones);
});

test('a delta restore of very many files stays unfinished when their sync fails', async () => {
  fs.writeFileSync(join(dir, 'crowd/1'), 'no longer empty');
  fs.writeFileSync(join(dir, 'crowd/50'), '');
  fs.appendFileSync(join(dir, 'crowd/100'), 'longer');
  fs.rmSync(join(dir, 'crowd/2'));
  const fault = syncsInBulk ? ['--inject=syncfs:error=EIO'] : ['--inject=fsync:error=EIO', '-P', join(dir, 'crowd')];
  const { status, stderr, calls } = await tracedRestore([dir, '--delta'], fault);

  expect(calls.filter((call) => call.includes('INJECTED'))).toHaveLength(1);
  expect(status).toBe(1);
  expect(stderr).toContain('EIO');
  expect(fs.existsSync(join(dir, UNFINISHED_MARKER))).toBe(true);
  const files = (tree: Record<string, string>) => Object.entries(tree).filter(([path]) => path.startsWith('/crowd/'));
  expect(files(describeTree(dir))).toEqual(files(backedUp));
});
