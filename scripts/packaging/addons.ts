import { cp, mkdir, symlink } from 'node:fs/promises';
import { availableParallelism } from 'node:os';
import { basename, join } from 'node:path';
import { findOnPath } from '../../test/support/servers/tools.js';
import { checkoutPath } from '../checkout.js';
import { type Architecture, run, toolPath } from './toolchain.js';

/** Each has its own copy of the C++ library and shares no symbol with Node's, so that an old host's is enough. */
const LINK_FLAGS = '-static-libstdc++ -static-libgcc -Wl,--exclude-libs,ALL -Wl,-Bsymbolic -Wl,--gc-sections -s';

const ADDONS = [
  { name: 'direct_backup', sources: ['binding.gyp', 'native'], output: 'direct_backup.node' },
  {
    name: 'zstd',
    sources: ['binding.gyp', 'build_flags.gypi', 'deps', 'node_modules', 'src'].map(
      (path) => `node_modules/zstd-napi/${path}`,
    ),
    output: 'binding.node',
  },
];

/** Compiles both addons into `outputDir`, in `scratch`. `nodeDir` has Node's headers. */
export async function compileAddons(
  target: Architecture,
  { nodeDir, scratch, outputDir }: { nodeDir: string; scratch: string; outputDir: string },
): Promise<void> {
  const work = join(scratch, `addons-${target.node}`);
  await mkdir(work);
  await symlink(checkoutPath('node_modules'), join(work, 'node_modules'));
  const cache = findOnPath('ccache') ? 'ccache ' : '';
  const env = {
    CC: cache + toolPath('gcc', target),
    CXX: cache + toolPath('g++', target),
    AR: toolPath('ar', target),
    LDFLAGS: LINK_FLAGS,
  };
  for (const { name, sources, output } of ADDONS) {
    const cwd = join(work, name);
    for (const path of sources) await cp(checkoutPath(path), join(cwd, basename(path)), { recursive: true });
    const options = [`--arch=${target.node}`, `--nodedir=${nodeDir}`, `--jobs=${availableParallelism()}`];
    await run([checkoutPath('node_modules/.bin/node-gyp'), 'configure', 'build', ...options], { cwd, env });
    const addon = join(outputDir, `${name}.node`);
    await cp(join(cwd, 'build/Release', output), addon);
    // The compiler adds its own directory, where another user of a database host could plant a library.
    await run([toolPath('patchelf'), '--remove-rpath', addon]);
  }
}

/** The licences of what is compiled into the addons, by the name that each gets in the packages. */
export const ADDON_LICENCES: Readonly<Record<string, string>> = {
  'node-addon-api.txt': 'node_modules/node-addon-api/LICENSE.md',
  'zstd.txt': 'node_modules/zstd-napi/deps/zstd/LICENSE',
  'zstd-napi.txt': 'node_modules/zstd-napi/LICENSE',
  'zstd-napi-notice.txt': 'node_modules/zstd-napi/NOTICE',
};
