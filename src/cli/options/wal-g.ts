import type { Command } from '../command.js';
import type { Settings } from './options.js';
import { parseCount, parseFrom, parseSwitch } from './values.js';

const WAL_G_BLOCK_BYTES = 4096;
/** The variables are about reading the data directory, which doctor plans as push does. */
const READING_COMMANDS = ['push', 'doctor'];

/** Fills what our own settings leave open from WALG_DIRECT_IO and WALG_DIRECT_IO_BLOCK_COUNT. */
export function withWalGSettings(
  command: Command,
  own: Settings,
  env: NodeJS.ProcessEnv,
  warn?: (warning: string) => void,
): Settings {
  if (!READING_COMMANDS.includes(command.name)) return own;
  const { WALG_DIRECT_IO: direct, WALG_DIRECT_IO_BLOCK_COUNT: blocks } = env;
  const settings = { ...own };
  if (direct && own.io === undefined) {
    settings.io = parseFrom('WALG_DIRECT_IO', direct, parseGoSwitch) ? 'direct' : 'buffered';
    if (settings.io === 'buffered')
      warn?.('WALG_DIRECT_IO turns direct I/O off, so reads fill the page cache; --io auto overrides it');
  }
  if (blocks && own.readSize === undefined && settings.io !== 'buffered') {
    settings.readSize = parseFrom('WALG_DIRECT_IO_BLOCK_COUNT', blocks, parseCount) * WAL_G_BLOCK_BYTES;
  }
  return settings;
}

function parseGoSwitch(text: string): boolean {
  return /^[tf]$/i.test(text) ? text.toLowerCase() === 't' : parseSwitch(text);
}
