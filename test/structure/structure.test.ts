// Biome, in `npm run lint`, finds import cycles and packages that package.json lacks.
import { basename } from 'node:path';
import { describe, expect, test } from 'vitest';
import { readPage } from '../docs/markdown.js';
import { importsAgainstTheTable, unimportedPackages, unusedExports, unusedFiles } from './faults.js';
import { modulesOf, readTree } from './modules.js';

/** What names programs, besides the code itself. */
const LAUNCHERS = ['package.json', 'scripts/build', '.ci/run', 'test/kernel/run', 'docs/library.md'];

describe('in this tree', () => {
  const tree = readTree();
  const modules = modulesOf(tree);

  test('imports run only down the table in docs/internals/architecture.md', () => {
    expect(importsAgainstTheTable(modules, readPage('docs/internals/architecture.md'))).toEqual([]);
  });

  test('every export is imported', () => {
    expect(unusedExports(modules, 'src/index.ts')).toEqual([]);
  });

  test('every file is reached from the library, a program or a test', () => {
    const programs = tree['scripts/bundle.mjs'].match(/(?<=: ')src\/[^']+/g);
    const texts = [...Object.values(tree), ...LAUNCHERS.map(readPage)].join('\n').replace(/from '[^']+'/g, '');
    const named = new Set(texts.match(/(?<![\w.-])[\w.-]+(?=\.(?:ts|m?js)\b)/g));
    const isRun = (path) =>
      /\.(test|fuzz|patroni|package|config)\.ts$/.test(path) || named.has(basename(path).replace(/\.\w+$/, ''));
    const others = Object.keys(tree).filter((path) => !path.startsWith('src/') && isRun(path));

    expect(unusedFiles(modules, ['src/index.ts', ...programs, ...others])).toEqual([]);
  });

  test('every dependency is imported, but for those that build and check the code', () => {
    const { dependencies, devDependencies } = JSON.parse(readPage('package.json'));
    const product = modules.filter(({ path }) => path.startsWith('src/'));
    const tools = ['@biomejs/biome', '@types/node', '@types/pg', 'esbuild', 'node-addon-api', 'node-gyp', 'typescript'];

    expect(unimportedPackages(product, Object.keys(dependencies))).toEqual([]);
    expect(tools).toEqual(expect.arrayContaining(unimportedPackages(modules, Object.keys(devDependencies))));
  });
});

describe('the checks find', () => {
  const TABLE = '| `src/top/` | |\n| `src/left/`, `src/right/` | |\n| `src/errors.ts` | |\n';
  const against = (files) => {
    const tree = {
      'src/top/a.ts': '',
      'src/left/a.ts': '',
      'src/right/a.ts': '',
      'src/errors.ts': '',
      ...files,
    };
    return importsAgainstTheTable(modulesOf(tree), TABLE);
  };

  test.each([
    "import { a } from '../top/a.js';",
    "import type {\n  A,\n  B,\n} from '../top/a.js';",
    "import * as top from '../top/a.js';",
    "import '../top/a.js';",
    "export { a } from '../top/a.js';",
    "export * from '../top/a.js';",
    "const { a } = await import('../top/a.js');",
    "type A = typeof import('../top/a.js');",
  ])('an import upward: %s', (text) => {
    expect(against({ 'src/left/a.ts': text })).toEqual(['src/left/a.ts imports src/top/a.ts']);
  });

  test('an import to the left in a row, and none to the right', () => {
    const files = { 'src/left/a.ts': "import '../right/a.js';", 'src/right/a.ts': "import '../left/a.js';" };
    expect(against(files)).toEqual(['src/right/a.ts imports src/left/a.ts']);
  });

  test('an import from outside src, and a folder that the table lacks', () => {
    expect(against({ 'src/errors.ts': "import '../test/a.js';", 'test/a.ts': '', 'src/new/a.ts': '' })).toEqual([
      'src/errors.ts imports test/a.ts',
      'src/new/a.ts is not in the table',
    ]);
  });

  test('exports that nobody imports', () => {
    const modules = modulesOf({
      'src/index.ts': "export { used as renamed } from './a.js';",
      'src/a.ts': [
        'export function used(options: Options) { return spare; }',
        'export const spare = 1;',
        'export interface Options {}',
        'export type Idle = 1;',
      ].join('\n'),
    });
    expect(unusedExports(modules, 'src/index.ts')).toEqual(['src/a.ts: spare', 'src/a.ts: Idle']);
  });

  test('a file that nobody imports, and one in src that only a test does', () => {
    const modules = modulesOf({ 'src/a.ts': '', 'test/a.test.ts': "import '../src/a.js';", 'test/b.ts': '' });
    expect(unusedFiles(modules, ['test/a.test.ts'])).toEqual(['src/a.ts', 'test/b.ts']);
  });

  test('a package that nobody imports', () => {
    const modules = modulesOf({ 'src/a.ts': "import { a } from 'pg-pool/lib';" });
    expect(unimportedPackages(modules, ['pg', 'pg-pool'])).toEqual(['pg']);
  });
});
