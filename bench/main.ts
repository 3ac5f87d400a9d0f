import { readFile, writeFile } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import { parseArgs } from 'node:util';
import { checkoutPath } from '../scripts/checkout.js';
import { ensurePostgres, ensurePrograms } from '../scripts/install.js';
import { enterScratch, runScript } from '../scripts/run-script.js';
import { benchDirectory, CLUSTERS, DATASET_POSTGRES_VERSION } from './datasets/dataset.js';
import { repositories } from './mirrors/repositories.js';
import { backpressure } from './operations/backpressure/backpressure.js';
import { LOAD_NAMES } from './operations/backpressure/scenario.js';
import { reads } from './operations/bench/reads.js';
import { events } from './operations/events/events.js';
import { extract } from './operations/extract/extract.js';
import { compare } from './operations/push/compare.js';
import { CONTENDERS, UNPACED_CONTENDER } from './operations/push/contenders.js';
import { extremes } from './operations/push/extremes.js';
import { incremental } from './operations/push/incremental/incremental.js';
import { scale } from './operations/push/scale.js';
import { distant } from './operations/restore/distant.js';
import { recovery } from './operations/restore/recovery.js';
import { serve } from './operations/serve/serve.js';
import { wal } from './operations/wal-push/wal.js';
import { stream } from './operations/wal-stream/cost.js';
import { streamLoss } from './operations/wal-stream/loss.js';
import { publish } from './report/publish.js';
import { old } from './repository/old.js';
import type { Presentation, Report, Suite } from './suite.js';
import { describeMachine, inspectMachine } from './support/machine.js';
import { WORKLOAD_NAMES } from './support/pgbench.js';
import { STORES, type StoreName } from './support/stores.js';
import { caps } from './throttle/caps.js';
import { idle } from './throttle/idle.js';
import { impact } from './throttle/impact.js';
import { CASE_WORDS } from './throttle/impact-cases.js';
import { saturated } from './throttle/saturated.js';

const SUITES = new Map<string, Suite<unknown>>(
  Object.entries({
    reads,
    compare,
    scale,
    extremes,
    wal,
    stream,
    'stream-loss': streamLoss,
    recovery,
    distant,
    serve,
    events,
    extract,
    old,
    incremental,
    repositories,
    impact,
    idle,
    saturated,
    caps,
    backpressure,
  }),
);
const STORE_NAMES = Object.keys(STORES) as StoreName[];
const CONTENDER_NAMES = [...CONTENDERS, UNPACED_CONTENDER].map((contender) => contender.name);

const USAGE = `Usage: npm run bench -- [SUITE...] [options]

Suites: ${[...SUITES.keys()].join(', ')} (default: all). Exits 1 when a target is missed.

  --scale N      size of the data set, about 50 MiB each (default: 40)
  --rounds N     report the medians of this many rounds (default: 3)
  --only A,B     compare only these: ${CONTENDER_NAMES.join(', ')}
  --cluster A,B  compare only on these: ${CLUSTERS.join(', ')}
  --store A,B    compare only in these: ${STORE_NAMES.join(', ')}
  --workload A   measure the impact only on these: ${WORKLOAD_NAMES.join(', ')}
  --case A,B     and only with these: ${CASE_WORDS.join(', ')}
  --load A,B     show backpressure only under these: ${LOAD_NAMES.join(', ')}
  --kills N      how many hosts stream-loss kills in each mode (default: 100)
  --files N      how many files the extremes have, and segments the old repository (default: 1000000)
  --sparse-gib N the size of their sparse file (default: 100)
  --unpaced      run the extremes with --pace off, which a busy machine needs
  --all-steps    add a delta restore, prune and verify to the extremes
  --publish      write the main figures into docs/performance.md and README.md
  --from FILE    measure nothing, and use this JSON report; may be repeated`;

await runScript(async () => {
  const { values, positionals } = parseArgs({
    allowPositionals: true,
    options: {
      scale: { type: 'string', default: '40' },
      rounds: { type: 'string', default: '3' },
      only: { type: 'string' },
      cluster: { type: 'string' },
      store: { type: 'string' },
      workload: { type: 'string' },
      case: { type: 'string' },
      load: { type: 'string' },
      kills: { type: 'string', default: '100' },
      files: { type: 'string', default: '1000000' },
      'sparse-gib': { type: 'string', default: '100' },
      unpaced: { type: 'boolean', default: false },
      'all-steps': { type: 'boolean', default: false },
      publish: { type: 'boolean', default: false },
      from: { type: 'string', multiple: true },
      help: { type: 'boolean', short: 'h' },
    },
  });
  if (values.help) return console.log(USAGE);
  if (values.from) {
    if (positionals.length > 0) throw new Error('--from takes the suite from the report: name none');
    for (const file of values.from) await show(resolve(process.env.INIT_CWD ?? '.', file), values.publish);
    return;
  }
  const suites = choose('suite', [...SUITES.keys()], positionals);
  const only = choose('contender', CONTENDER_NAMES, values.only?.split(','));
  const stores = choose('store', STORE_NAMES, values.store?.split(','));
  const options = {
    contenders: CONTENDERS.filter((contender) => only.includes(contender.name)),
    clusters: choose('cluster', [...CLUSTERS], values.cluster?.split(',')),
    stores,
    only,
    workloads: choose('workload', WORKLOAD_NAMES, values.workload?.split(',')),
    caseWords: values.case ? choose('case', [...CASE_WORDS], values.case.split(',')) : [],
    loads: choose('load', LOAD_NAMES, values.load?.split(',')),
    rounds: parseCount('--rounds', values.rounds),
    scale: parseCount('--scale', values.scale),
    kills: parseCount('--kills', values.kills),
    files: parseCount('--files', values.files),
    sparseGiB: parseCount('--sparse-gib', values['sparse-gib']),
    unpaced: values.unpaced,
    allSteps: values['all-steps'],
  };

  ensurePostgres([DATASET_POSTGRES_VERSION]);
  ensurePrograms(['vmtouch']);
  const scratch = await enterScratch('run', benchDirectory());
  for (const [name, suite] of [...SUITES].filter(([name]) => suites.includes(name))) {
    const startedAt = new Date().toISOString();
    const run = { suite: name, startedAt, scale: options.scale, machine: inspectMachine(scratch) };
    const report = { ...run, figures: await suite.measure({ ...options, scratch }) };
    const file = join(benchDirectory(), `${name}-${startedAt.replace(/[-:]|\.\d+/g, '')}.json`);
    await writeFile(file, `${JSON.stringify({ ...report, verdicts: suite.present(report).verdicts }, null, 2)}\n`);
    console.log(`\nAs JSON: ${file}`);
    await show(file, values.publish);
  }
});

/** Prints a saved report. One that misses a target is published like any other. */
async function show(file: string, publishing: boolean | undefined): Promise<void> {
  const { machine, ...presentation } = presentReport(file, await readFile(file, 'utf8'));
  console.log(`\nOn ${machine}.\n${presentation.details}`);
  if (presentation.verdicts.some(({ outcome }) => outcome === 'MISSED')) process.exitCode = 1;
  if (!publishing) return;
  const paths = await publish(presentation, machine, checkoutPath(''));
  console.log(paths.length > 0 ? `\nRewrote ${paths.join(', ')}` : '\nThis suite has no figures in the docs');
}

function presentReport(file: string, text: string): Presentation & { machine: string } {
  try {
    const report: Report<unknown> = JSON.parse(text);
    const suite = SUITES.get(report.suite);
    if (!suite) throw new Error('it names no suite');
    return { ...suite.present(report), machine: describeMachine(report.machine) };
  } catch (error) {
    throw new Error(`${file} is not a report of this version of the benchmarks (${error}): measure again`);
  }
}

/** The names that were asked for, or all of them. */
function choose<Name extends string>(kind: string, known: Name[], asked: string[] = []): Name[] {
  const unknown = asked.find((name) => !known.includes(name as Name));
  if (unknown !== undefined) throw new Error(`Unknown ${kind} "${unknown}": choose from ${known.join(', ')}`);
  return asked.length === 0 ? known : known.filter((name) => asked.includes(name));
}

function parseCount(option: string, text: string): number {
  if (!/^[1-9]\d*$/.test(text)) throw new Error(`${option} takes a whole number above 0, not "${text}"`);
  return Number(text);
}
