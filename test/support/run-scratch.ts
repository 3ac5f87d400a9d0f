import { rmSync } from 'node:fs';
import type { TestProject } from 'vitest/node';
import { isolateEnvironment } from './servers/environment.js';
import { makeScratch } from './servers/scratch.js';

declare module 'vitest' {
  interface ProvidedContext {
    scratch: string;
  }
}

/** Gives the run a scratch directory that it shares with no other, and an environment that leads nowhere else. */
export async function enterRunScratch(project: TestProject): Promise<string> {
  const scratch = await makeScratch('direct-backup-test');
  // vitest exits on Ctrl-C without running the teardown.
  process.once('exit', () => rmSync(scratch, { recursive: true, force: true, maxRetries: 5 }));
  isolateEnvironment(scratch);
  // With this set, Node parses every root certificate as it starts, which triples the time. Tests stay on loopback.
  delete process.env.NODE_EXTRA_CA_CERTS;
  project.provide('scratch', scratch);
  return scratch;
}
