// Takes the secrets in root's environment to the jobs and the server. What the files hold already stays there, so a
// repeat needs no secret in its shell.
import { stat } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { readIfPresent } from '../../../common/optional-file.js';
import { UNPRINTABLE } from '../../../common/text.js';
import { ENVIRONMENT_FILE } from '../../../postgres/config/debian-cluster.js';
import { formatSetting, parseSetting } from '../../../postgres/config/syntax.js';
import { temporaryCredentialsHint } from '../../../storage/variables.js';
import { environmentFileOf, loginFileOf, loginNames, secretNames } from '../files/environment.js';
import type { Access } from '../replace-file.js';
import type { SetupPlan } from '../setup.js';
import { checkLink, together, writeHostFile } from './host-files.js';
import { type InstallOptions, refusal, type Step } from './installation.js';

type Variables = Record<string, string>;

interface Syntax {
  format(name: string, value: string): string;
  /** What follows the name in a line. */
  parse(rest: string): string | undefined;
}

const ASSIGNMENT = /^\s*(\w+)\s*=?\s*(.*?)\s*$/s;
const PRIVATE = 0o600;

/** EnvironmentFile= in systemd.exec(5). */
const SYSTEMD: Syntax = {
  format: (name, value) => `${name}="${value.replace(/["\\`$]/g, '\\$&')}"\n`,
  parse: (rest) =>
    /^'(.*)'$/.exec(rest)?.[1] ??
    /^"(.*)"$/.exec(rest)?.[1]?.replace(/\\(["\\`$])/g, '$1') ??
    rest.replace(/\\(.)/g, '$1'),
};
const DEBIAN: Syntax = { format: formatSetting, parse: (rest) => parseSetting(`name = ${rest}`)?.value };

export interface Secrets {
  readonly steps: readonly Step[];
  /** All that the jobs get. */
  readonly variables: Variables;
  /** The running server lacks some of them. */
  readonly areNewToServer: boolean;
}

export async function planSecrets({ cluster, commands }: SetupPlan, options: InstallOptions): Promise<Secrets> {
  const names = secretNames(commands.urlsOf(), options);
  const hint = temporaryCredentialsHint(commands.urlsOf());
  if (hint)
    throw refusal('the credentials in this shell are temporary, and archiving would stop when they expire', hint);
  const store = await merge(environmentFileOf(cluster), SYSTEMD, fromShell(names), { mode: PRIVATE });
  const login = await merge(loginFileOf(cluster), SYSTEMD, fromShell(loginNames()), { mode: PRIVATE });
  // pg_ctlcluster starts the server with this file's variables and no others.
  const forServer = Object.fromEntries(Object.entries(store.variables).filter(([name]) => !name.startsWith('PG')));
  const debian =
    cluster.unit.kind === 'debian'
      ? await merge(join(dirname(cluster.configFile), ENVIRONMENT_FILE), DEBIAN, forServer, {
          mode: PRIVATE,
          owner: cluster.owner,
        })
      : null;
  return {
    steps: together('Store the secrets, each file with mode 0600', [store.step, login.step, debian?.step ?? null]),
    variables: { ...store.variables, ...login.variables },
    areNewToServer: (debian ?? store).isChanged,
  };
}

function fromShell(names: readonly string[]): Variables {
  const entries = names.map((name) => [name, process.env[name] ?? ''] as const);
  const [unfit] = entries.find(([, value]) => value.match(UNPRINTABLE)) ?? [];
  if (unfit) throw refusal(`${unfit} has a line break or another control character`, 'set it to one line of text');
  return Object.fromEntries(entries);
}

async function merge(
  path: string,
  syntax: Syntax,
  wanted: Variables,
  access: Access,
): Promise<{ step: Step | null; variables: Variables; isChanged: boolean }> {
  await checkLink(path);
  const lines = ((await readIfPresent(path))?.match(/.+\n?|\n/g) ?? []).map((text) => {
    const [, name = '', rest = ''] = ASSIGNMENT.exec(text) ?? [];
    return { name, value: syntax.parse(rest) ?? '', text: text.replace(/\n?$/, '\n') };
  });
  const old = Object.fromEntries(lines.filter(({ name }) => name).map(({ name, value }) => [name, value]));
  const changed = Object.entries(wanted).filter(([name, value]) => old[name] !== value);
  const variables = { ...old, ...wanted };
  const isChanged = changed.length > 0;
  const isOpen = !isChanged && Object.keys(wanted).length > 0 && ((await stat(path)).mode & 0o007) !== 0;
  if (!isChanged && !isOpen) return { step: null, variables, isChanged };
  const content = [
    ...lines.filter((line) => !changed.some(([name]) => name === line.name)).map(({ text }) => text),
    ...changed.map(([name, value]) => syntax.format(name, value)),
  ].join('');
  const details = changed.map(([name]) => (name in old ? `${name}, with a NEW value` : name));
  return { step: { text: path, details, run: () => writeHostFile(path, content, access) }, variables, isChanged };
}
