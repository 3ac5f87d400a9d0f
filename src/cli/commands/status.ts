// PLACEHOLDER: its owner overwrites it.
import type { Command } from '../command.js';

export const statusCommand: Command = {
  name: 'status',
  summary: '',
  description: '',
  arguments: [],
  options: [],
  examples: [],
  run: () => Promise.reject(new Error('not written yet')),
};
