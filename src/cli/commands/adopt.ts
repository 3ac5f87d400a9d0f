import type { Command } from '../command.js';

export const adoptCommand: Command = {
  name: 'adopt',
  summary: 'make a restored copy the original',
  description: 'Turn a sealed copy into the original.',
  arguments: [{ name: 'DIR', help: 'the data directory of the restored cluster' }],
  options: ['dbname', 'dryRun'],
  examples: ['adopt /pg/data'],
  async run([dir = ''], settings, { signal, onWarning }) {
    const { adopt } = await import('../../index.js');
    const result = await adopt({ ...settings, dir, signal, onWarning });
    return { result, lines: [], warnings: result.warnings, isSummary: true };
  },
};
