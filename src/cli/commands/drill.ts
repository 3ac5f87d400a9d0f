// PLACEHOLDER: its owner overwrites it.
import type { Command } from '../command.js';

export const drillCommand: Command = {
  name: 'drill',
  summary: '',
  description: '',
  arguments: [],
  options: [],
  examples: [],
  run: () => Promise.reject(new Error('not written yet')),
};
