import { dirname, isAbsolute, join, relative, resolve } from 'node:path';
import { isWithin, realPathOf } from '../../../common/paths.js';
import { parseAuthFields } from '../../../postgres/config/auth-syntax.js';
import { SAVED_CONFIG_DIRECTORY } from '../../../postgres/config/discovery.js';
import {
  type ConfigFile,
  type ConfigLine,
  type ConfigReader,
  type ConfigSyntax,
  filesOf,
  type Include,
  readConfigTree,
} from '../../../postgres/config/tree.js';
import { RECOVERY_PLAN_FILE } from '../../../postgres/file-classes.js';
import { cancelledRecoverySettings, type SettingsOptions } from './overrides.js';

/** No value that a later line could give these means "in the data directory", so their lines have to go. */
const LOCATION_SETTINGS: readonly string[] = [
  'data_directory',
  'config_file',
  'hba_file',
  'ident_file',
  'hosts_file',
  'external_pid_file',
];
const DISABLED = '# disabled by direct-backup restore: ';

type RestoredConfigOptions = SettingsOptions & { readonly warn: (warning: string) => void };

/**
 * The configuration files of a restored cluster, made to stand alone. A file that lay in the data directory and is
 * included by a relative path stays where it is. Any other is copied into the file that includes it, so the saved
 * originals are left untouched and the server depends on none of them.
 */
export class RestoredConfig {
  readonly #dir: string;
  readonly #sourceDir: string;
  readonly #warn: (warning: string) => void;
  readonly #beforeRead: RestoredConfigOptions['beforeRead'];
  /** An override would not do for a recovery setting: PostgreSQL takes an empty target for a second one, and some tools strip them. */
  readonly #unwanted: readonly string[];
  /** The source's paths that were restored as themselves, with no link on the way. */
  readonly #inPlace = new Set<string>();
  readonly #restoredTexts = new Map<string, string>();
  readonly #newTexts = new Map<string, string>();

  static async open(options: RestoredConfigOptions): Promise<RestoredConfig> {
    return new RestoredConfig({ ...options, dir: (await realPathOf(options.dir)) ?? options.dir });
  }

  private constructor({ dir, sourceDir, standby, warn, beforeRead }: RestoredConfigOptions) {
    this.#dir = dir;
    this.#sourceDir = sourceDir;
    this.#warn = warn;
    this.#beforeRead = beforeRead;
    this.#unwanted = [...LOCATION_SETTINGS, ...cancelledRecoverySettings(standby).map(([name]) => name)];
  }

  /** Makes the file that the source knew as `location` the data directory's `name`. Null if it cannot be used. */
  async takeOver(
    name: string,
    location: string | null,
    syntax: ConfigSyntax,
    options: { readonly optional?: boolean } = {},
  ): Promise<ConfigFile | null> {
    const home = join(this.#sourceDir, name);
    if (location !== null && location !== home) await this.#setAside(name, syntax);
    const reader = this.#reader((path, reason) =>
      this.#warn(`the configuration file ${path} cannot be taken from the backup: ${reason}`),
    );
    const file = await readConfigTree(location ?? home, syntax, reader, options);
    if (!file) return null;
    // Leaving out a rule that rejects someone would let them in by a later one.
    const includes = filesOf(file).flatMap(({ lines }) => lines.flatMap((line) => line.includes));
    if (syntax === 'auth' && includes.some((include) => !include.complete)) {
      this.replace(`${name}.unused`, textOf(file));
      return null;
    }
    if (file.path === home && this.#inPlace.has(home)) this.#keep(file);
    else this.replace(name, this.#render(file, file.path === home));
    return file;
  }

  text(path: string): string {
    return this.#newTexts.get(path) ?? '';
  }

  replace(path: string, text: string): void {
    this.#newTexts.set(path, text);
  }

  /** The files that must differ from what was restored, by their path in the data directory. */
  changes(): [path: string, text: string][] {
    return [...this.#newTexts].filter(([path, text]) => text !== this.#restoredTexts.get(path));
  }

  #reader(onUnreadable: (path: string, reason: string) => void): ConfigReader {
    const locate = async (path: string): Promise<string> => {
      const restored = join(this.#dir, relative(this.#sourceDir, path));
      // Resolved first, or `..` would lead out of the restore to this host's own files.
      const isInPlace = isWithin(resolve(path), this.#sourceDir) && (await realPathOf(restored)) === restored;
      if (isInPlace) this.#inPlace.add(path);
      const location = isInPlace ? restored : join(this.#dir, SAVED_CONFIG_DIRECTORY, resolve(path));
      await this.#beforeRead?.(location);
      return location;
    };
    return { locate, onUnreadable };
  }

  /** The data directory may hold a file of this name that the server did not use. It is kept under another. */
  async #setAside(name: string, syntax: ConfigSyntax): Promise<void> {
    const quietly = this.#reader(() => {});
    const unused = await readConfigTree(join(this.#sourceDir, name), syntax, quietly);
    if (unused) this.replace(`${name}.unused`, textOf(unused));
  }

  #keep(file: ConfigFile): void {
    const path = relative(this.#sourceDir, file.path);
    this.#restoredTexts.set(path, textOf(file));
    this.replace(path, this.#render(file, true));
  }

  /** `staysPut` says that the text goes to the same place in the data directory, so relative paths still hold. */
  #render(file: ConfigFile, staysPut: boolean): string {
    const renderLine = (line: ConfigLine): string => {
      if (mustGo(line, this.#unwanted)) return disabled(line);
      const included = line.includes.flatMap((include) => include.files);
      if (line.includes.every((include) => staysPut && this.#stillWorks(include, file))) {
        for (const each of included) this.#keep(each);
        return line.text;
      }
      if (line.includes.some((include) => include.keyword.startsWith('@'))) {
        const fields = expandLists(line).filter((tokens) => tokens.length > 0);
        return `${disabled(line)}${fields.map((tokens) => tokens.join(',')).join(' ')}\n`;
      }
      const copies = included.map((each) => {
        const path = JSON.stringify(each.path);
        return `# Begin copy of ${path}\n${terminated(this.#render(each, false))}# End copy of ${path}\n`;
      });
      return disabled(line) + copies.join('');
    };
    return file.lines.map(renderLine).join('');
  }

  #stillWorks(include: Include, from: ConfigFile): boolean {
    if (!include.complete || isAbsolute(include.target)) return false;
    // `../data/x.conf` leads back into the source's directory, but not into one of another name.
    if (join(relative(this.#sourceDir, dirname(from.path)), include.target).split('/')[0] === '..') return false;
    if (include.keyword === 'include_dir' && !this.#inPlace.has(resolve(dirname(from.path), include.target))) {
      return false;
    }
    return include.files.every((file) => this.#inPlace.has(file.path));
  }
}

/** The fields of a pg_hba.conf or pg_ident.conf line, with each `@file` replaced by the names in it. */
function expandLists(line: ConfigLine): string[][] {
  const expand = (token: string): string[] => {
    const list = line.includes.find((include) => include.keyword === token);
    return list ? list.files.flatMap((file) => file.lines.flatMap(expandLists).flat()) : [token];
  };
  return parseAuthFields(line.text).map((tokens) => tokens.flatMap(expand));
}

function mustGo({ setting, text }: ConfigLine, unwanted: readonly string[]): boolean {
  return setting !== null && (unwanted.includes(setting.name) || text.includes(RECOVERY_PLAN_FILE));
}

function disabled(line: ConfigLine): string {
  return DISABLED + terminated(line.text).replace(/\n(?!$)/g, '\n# ');
}

export function terminated(text: string): string {
  return text === '' || text.endsWith('\n') ? text : `${text}\n`;
}

function textOf(file: ConfigFile): string {
  return file.lines.map((line) => line.text).join('');
}
