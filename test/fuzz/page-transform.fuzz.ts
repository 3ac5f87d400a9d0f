import { execFileSync, spawnSync } from 'node:child_process';
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { pageTransform, TRANSFORMED_BYTES_MAX } from '../../src/codec/page-codec.js';
import { realPages } from '../codec/real-pages.js';
import { tempDir } from '../support/temp.js';

const RUNS = Number(process.env.FUZZ_RUNS ?? 30_000);
const SEED = Number(process.env.FUZZ_SEED ?? 1);
const SOURCES = ['page-encoder', 'page-decoder', 'columns', 'transpose'].map((name) => `native/${name}.cc`);
let dir: string;

beforeAll(async () => {
  dir = await tempDir();
  const flags = [
    '-std=c++17',
    '-O1',
    '-g',
    '-fsanitize=fuzzer,address,undefined',
    '-fno-sanitize-recover=all',
    '-Wno-psabi',
  ];
  execFileSync('clang++', [...flags, 'test/fuzz/page-transform.cc', ...SOURCES, '-o', join(dir, 'fuzzer')]);

  // Real pages and their transforms: from nothing, the fuzzer would seldom get past the first checks.
  mkdirSync(join(dir, 'corpus'));
  const out = Buffer.alloc(TRANSFORMED_BYTES_MAX);
  for (const [name, file] of Object.entries(await realPages())) {
    const frame = file.subarray(-2 * 8192);
    const seed = (suffix: string, ...parts: Buffer[]) =>
      writeFileSync(join(dir, 'corpus', name + suffix), Buffer.concat(parts));
    seed('.frame', Buffer.of(0, 2), frame);
    for (const prefixBytes of [8, 64]) {
      const end = pageTransform().transformPages(frame, prefixBytes, out)?.sections.at(-2);
      if (end) seed(`.${prefixBytes}`, Buffer.of(1, 2), out.subarray(0, end));
    }
  }
});

test.each(['portable', 'best'])(
  'the %s page transform survives fuzzing under ASan and UBSan',
  (cpu) => {
    const args = [join(dir, 'corpus'), `-runs=${RUNS}`, `-seed=${SEED}`, '-max_len=32768', '-artifact_prefix=build/'];
    const { status, stderr } = spawnSync(join(dir, 'fuzzer'), args, {
      env: { ...process.env, DIRECT_BACKUP_CPU: cpu },
      encoding: 'utf8',
      maxBuffer: 2 ** 28,
    });
    expect(status, stderr.slice(-5000)).toBe(0);
    expect(stderr).toContain(`Done ${RUNS} runs`);
  },
  0,
);
