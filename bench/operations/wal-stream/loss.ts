import { readFile, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { outcomeOf } from '../../../test/support/servers/processes.js';
import { figure, paragraphs, table } from '../../report/markdown.js';
import { judge, verdictTable } from '../../report/verdicts.js';
import type { Presentation, Report, Suite, SuiteOptions } from '../../suite.js';
import { DISTANCE } from '../../support/distance.js';
import { provenance } from '../../support/machine.js';
import { median } from '../../support/median.js';
import { atSite, killBoth, type Site, SYNCHRONOUS } from './site.js';

const CLIENTS = 4;
const RATE = 200;
const WINDOW_SECONDS_MAX = 2;
/** The kill comes this long after the load has begun. */
const KILL_MS = { streamed: [2500, 3500], synchronous: [1000, 2000] } as const;
const ROUNDS_PER_BACKUP = 10;
/** Each client counts its own commits, so that the restored count says which of them are there. */
const SCRIPT = `\\set aid random(1, 100000)
BEGIN;
UPDATE pgbench_accounts SET abalance = abalance + 1 WHERE aid = :aid;
UPDATE counts SET commits = commits + 1 WHERE client = :client_id;
END;
`;

interface Round {
  acknowledged: number;
  lost: number;
  /** From the first commit that was lost to the kill. */
  windowSeconds: number;
}

type Mode = keyof typeof KILL_MS;
type Figures = Record<Mode, Round[]>;

/** What is lost with a host. Each round's restored cluster is the next one's primary. */
export const streamLoss: Suite<Figures> = { measure, present };

async function measure({ scratch, kills }: SuiteOptions): Promise<Figures> {
  const inMode = (mode: Mode): Promise<Round[]> => atSite(scratch, 1, (site) => killRounds(site, mode, kills));
  const [streamed, synchronous] = await Promise.all([inMode('streamed'), inMode('synchronous')]);
  return { streamed, synchronous };
}

async function killRounds(site: Site, mode: Mode, count: number): Promise<Round[]> {
  const { dir, workDir } = site;
  const script = join(workDir, 'counting.sql');
  await writeFile(script, SCRIPT);
  const settings = mode === 'synchronous' ? SYNCHRONOUS : {};
  const unwaited = 'SET synchronous_commit = local;';
  let server = await site.start(dir, settings);
  await server.sql(
    `${unwaited} CREATE TABLE counts AS SELECT generate_series(0, ${CLIENTS - 1}) AS client, 0 AS commits`,
  );
  const countsNow = async (): Promise<number[]> =>
    (await server.sql('SELECT commits FROM counts ORDER BY client')).map(({ commits }) => commits);
  const rounds: Round[] = [];
  while (rounds.length < count) {
    if (rounds.length % ROUNDS_PER_BACKUP === 0) await site.run(['push', dir, '--pace', 'off', '--checkpoint', 'fast']);
    const service = await site.startService(dir, mode === 'synchronous' ? ['--synchronous'] : []);
    const before = await countsNow();
    const prefix = join(workDir, 'pgbench');
    const load = [`--file=${script}`, `--client=${CLIENTS}`, `--rate=${RATE}`, '--time=60', '--no-vacuum'];
    const pgbench = server.spawn('pgbench', [...load, '--log', `--log-prefix=${prefix}`]);
    const ended = outcomeOf(pgbench);
    const [fromMs, toMs] = KILL_MS[mode];
    await sleep(fromMs + Math.random() * (toMs - fromMs));
    const killedAtMs = Date.now();
    await killBoth(server, service);
    await ended;
    await server.remove();
    await rm(dir, { recursive: true, maxRetries: 5 });

    await site.run(['restore', dir, '--keep-archiving', '--pace', 'off']);
    server = await site.start(dir, settings);
    const restored = (await countsNow()).map((commits, client) => commits - (before[client] ?? 0));
    rounds.push(judgeRound(await readFile(`${prefix}.${pgbench.pid}`, 'utf8'), restored, killedAtMs));
    if (rounds.length % ROUNDS_PER_BACKUP === 0) console.log(`${mode}: ${rounds.length} rounds`);
  }
  await server.remove();
  return rounds;
}

/** A line of the log has the client, and in its fifth and sixth fields the time of the acknowledgement. */
function judgeRound(log: string, restored: readonly number[], killedAtMs: number): Round {
  const lines = log.split('\n').filter((line) => /^\d+ \d+ \d+ /.test(line));
  const seen = restored.map(() => 0);
  const lostAtMs = lines.flatMap((line) => {
    const [client = 0, , , , seconds = 0, micros = 0] = line.split(' ').map(Number);
    seen[client] = (seen[client] ?? 0) + 1;
    return seen[client] > (restored[client] ?? 0) ? seconds * 1000 + micros / 1000 : [];
  });
  const windowSeconds = (killedAtMs - Math.min(killedAtMs, ...lostAtMs)) / 1000;
  return { acknowledged: lines.length, lost: lostAtMs.length, windowSeconds };
}

function present(report: Report<Figures>): Presentation {
  const { streamed, synchronous } = report.figures;
  const sum = (rounds: Round[], field: keyof Round): number => rounds.reduce((all, round) => all + round[field], 0);
  const windowsOf = (rounds: Round[]): number[] => rounds.map(({ windowSeconds }) => windowSeconds);
  const row = (label: string, rounds: Round[]): string[] => [
    label,
    ...[rounds.length, sum(rounds, 'acknowledged'), sum(rounds, 'lost')].map(String),
    ...[median(windowsOf(rounds)), Math.max(...windowsOf(rounds))].map((seconds) => figure(seconds)),
  ];
  const verdicts = [
    judge('the oldest commit lost: s', Math.max(...windowsOf(streamed)), { atMost: WINDOW_SECONDS_MAX }),
    judge('commits lost with --synchronous', sum(synchronous, 'lost'), { atMost: 0 }),
  ];
  const summary = paragraphs(
    table(
      ['wal-stream', 'kills', 'commits acknowledged', 'lost', 'median loss s', 'worst loss s'],
      [row('every second', streamed), row('`--synchronous`', synchronous)],
    ),
    provenance(report, `stream-loss --kills ${streamed.length}`),
  );
  const details = paragraphs(`With ${DISTANCE}:`, summary, verdictTable(verdicts));
  return { details, regions: { 'stream-loss': summary }, verdicts };
}
