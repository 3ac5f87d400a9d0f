import { spawn } from 'node:child_process';
import { existsSync, renameSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { inject } from 'vitest';
import { successOf } from '../../support/servers/processes.js';

const SOURCE = fileURLToPath(new URL('trap.cc', import.meta.url));

/** The path of trap.cc as a library for LD_PRELOAD. It is compiled once for a run. */
export async function trapLibrary(): Promise<string> {
  const library = join(inject('scratch'), 'trap.so');
  if (existsSync(library)) return library;
  const draft = `${library}.${process.pid}`;
  await successOf(spawn('g++', ['-shared', '-fPIC', '-fno-threadsafe-statics', '-o', draft, SOURCE, '-ldl']));
  renameSync(draft, library);
  return library;
}
