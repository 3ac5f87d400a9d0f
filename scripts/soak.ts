import { spawn } from 'node:child_process';
import { randomInt } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { checkoutPath } from './checkout.js';
import { enterScratch, runScript } from './run-script.js';

const SOAK_TESTS = ['test/faults', 'test/model'];

await runScript(async () => {
  const seeds = process.env.DIRECT_BACKUP_TEST_SEEDS || String(randomInt(1, 1_000_000));
  if (!/^\d+(,\d+)*$/.test(seeds)) {
    throw new Error(`DIRECT_BACKUP_TEST_SEEDS is "${seeds}": list whole numbers, such as 7,8`);
  }
  const tallyFile = join(await enterScratch('direct-backup-soak'), 'tallies');
  writeFileSync(tallyFile, '');
  const args = process.argv.slice(2);
  // vitest adds its filters up, so a path narrows the run only by taking the place of these.
  const paths = args.some((arg) => /(^|\/)test\//.test(arg)) ? [] : SOAK_TESTS;
  console.log(`Seed ${seeds}. To repeat this run, set DIRECT_BACKUP_TEST_SEEDS=${seeds}`);

  const tests = spawn('npm', ['test', '--', ...paths, ...args], {
    cwd: checkoutPath(''),
    env: { ...process.env, DIRECT_BACKUP_TEST_SEEDS: seeds, DIRECT_BACKUP_TEST_SOAK: tallyFile },
    stdio: 'inherit',
  });
  process.once('exit', () => tests.kill());
  const [status] = await once(tests, 'exit');

  console.log(`\n${tableOf(readFileSync(tallyFile, 'utf8'))}\n`);
  const seconds = Math.round(process.uptime());
  console.log(
    `Seed ${seeds}: ${status === 0 ? 'passed' : 'FAILED'} in ${Math.floor(seconds / 60)} min ${seconds % 60} s.`,
  );
  if (status !== 0) process.exitCode = 1;
});

/** Sums the lines that `tally` in test/support/soak.ts wrote. */
function tableOf(tallies: string): string {
  const totals = new Map<string, number>();
  for (const line of tallies.split('\n').filter(Boolean)) {
    const { subject, counts }: { subject: string; counts: Record<string, number> } = JSON.parse(line);
    for (const [what, count] of Object.entries(counts)) {
      const cells = `${subject} | ${what}`;
      totals.set(cells, (totals.get(cells) ?? 0) + count);
    }
  }
  const rows = [...totals].map(([cells, total]) => `| ${cells} | ${total.toLocaleString('en')} |`);
  return ['| Subject | Counted | Total |', '|---|---|--:|', ...rows.sort()].join('\n');
}
