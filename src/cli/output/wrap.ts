export const DEFAULT_COLUMNS = 80;
const NARROWEST_COLUMNS = 40;
/** A table's last column keeps its place only if that leaves it this much room, and enough for its longest word. */
const LAST_COLUMN_MIN = 24;

const PROGRAM =
  '(?:direct-backup|pg_[a-z]+(?= -)|pg_ctl(?:cluster)?|modprobe|echo|(?:system|login|patroni)ctl|sudo|mkdir|chown|chmod)';
const WORD = String.raw`(?:\`[^\`]*\`|(?<![\w)])'[^']*'|"[^"]*"|\S)+`;
const ARGUMENT = String.raw`(?:-\S+ (?![-(]))?(?![a-z]+\b(?![-./:@]\S| [->]))${WORD}`;
/** Half of a pasted command would run without its options, so a command counts as one word. */
const PIECE = new RegExp(String.raw` *(?:\(?${PROGRAM} ${WORD}(?:(?<![,;.)]) ${ARGUMENT})*|${WORD})`, 'g');
const COMMAND_LINE = new RegExp(`^ +${PROGRAM} `);

/** `COLUMNS`, else the terminal's width; undefined for a pipe or a file. */
export function columnsOf(stream: { isTTY?: boolean; columns?: number }, env: NodeJS.ProcessEnv): number | undefined {
  const columns = Number(env.COLUMNS) || (stream.isTTY && (stream.columns || DEFAULT_COLUMNS));
  return columns ? Math.max(columns, NARROWEST_COLUMNS) : undefined;
}

/** Breaks a line between words. The rest lines up under a table's last column, or is indented under a label. */
export function wrap(line: string, columns: number = DEFAULT_COLUMNS): string[] {
  if (line.length <= columns || COMMAND_LINE.test(line)) return [line];
  const lastColumn = /^.*\S {2,}(?=\S)|^ {8,}/.exec(line)?.[0].length ?? columns;
  const indent = /^( |\w+: )/.test(line) ? line.search(/\S|$/) + 2 : 0;
  const pieces = line.match(PIECE) ?? [];
  const widest = Math.max(LAST_COLUMN_MIN, ...pieces.map((piece) => piece.trimStart().length));
  const margin = ' '.repeat(lastColumn + widest <= columns ? lastColumn : indent);
  const lines: string[] = [];
  let current = '';
  for (const piece of pieces) {
    if (current.length + piece.length <= columns || current === '') current += piece;
    else {
      lines.push(current);
      current = margin + piece.trimStart();
    }
  }
  return [...lines, current];
}
