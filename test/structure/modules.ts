// The tree's imports and exports, read with patterns: Biome gives every statement one spelling.
import { readdirSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { ROOT, readPage } from '../docs/markdown.js';

const CODE_FOLDERS = ['src', 'scripts', 'bench', 'test', 'examples'];
const STATIC_IMPORT = /\b(?:import|export) (?:type )?(?:([\w$]+|\* as \w+|\*),? )?(?:\{([^{}]*)\} )?from '([^']+)'/g;
/** For its effects, at run time or as a type; or a package through `require`. */
const WHOLE_IMPORT =
  /(?:^import |\bimport\(\s*|\brequire\(|Require\(import\.meta\.url\)\(|loadCompiled\(\s*)'([^']+)'/gm;
const DECLARED_EXPORT =
  /^export (?:declare |abstract |async )*(function\*?|class|const|let|enum|interface|type) ([\w$]+)/gm;
const LISTED_EXPORTS = /^export (?:type )?\{([^}]*)\}/gm;

export interface Module {
  path: string;
  /** Without the types that the file itself uses, which are exported to name what its functions take and give. */
  exports: string[];
  /** `from` is a path in the tree, or else what the statement says. */
  imports: { from: string; names: string[] }[];
}

/** The text of every file of code, by its path. */
export function readTree(): Record<string, string> {
  const paths = CODE_FOLDERS.flatMap((folder) =>
    readdirSync(join(ROOT, folder), { recursive: true }).map((name) => join(folder, name)),
  );
  paths.push('vitest.config.ts');
  return Object.fromEntries(paths.filter((path) => /\.(ts|m?js)$/.test(path)).map((path) => [path, readPage(path)]));
}

export function modulesOf(tree: Record<string, string>): Module[] {
  return Object.entries(tree).map(([path, text]) => {
    const resolve = (specifier: string) => {
      if (!specifier.startsWith('.')) return specifier;
      const target = join(dirname(path), specifier).replace(/^dist\//, 'src/');
      return target in tree ? target : target.replace(/\.js$/, '.ts');
    };
    // Who takes a whole module may use any name that it spells.
    const words = () => [...new Set(text.match(/[\w$]+/g))];
    const statics = [...text.matchAll(STATIC_IMPORT)].map(([, whole, list = '', specifier]) => ({
      from: resolve(specifier),
      names: whole ? words() : namesIn(list).map((sides) => sides[0]),
    }));
    const wholes = [...text.matchAll(WHOLE_IMPORT)].map(([, specifier]) => ({
      from: resolve(specifier),
      names: words(),
    }));
    const isUsedHere = (name: string) => text.split(new RegExp(`\\b${name}\\b`)).length > 2;
    const declared = [...text.matchAll(DECLARED_EXPORT)].flatMap(([, kind, name]) =>
      ['interface', 'type'].includes(kind) && isUsedHere(name) ? [] : name,
    );
    const listed = [...text.matchAll(LISTED_EXPORTS)].flatMap(([, list]) => namesIn(list).map((sides) => sides.at(-1)));
    return { path, exports: [...new Set([...declared, ...listed])], imports: [...statics, ...wholes] };
  });
}

/** Each name, and what it is renamed to if it is. */
function namesIn(list: string): string[][] {
  const items = list.split(',').map((item) => item.trim().replace(/^type /, ''));
  return items.filter((item) => item !== '').map((item) => item.split(' as '));
}
