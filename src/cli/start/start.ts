#!/usr/bin/env node
// What the launcher starts. The command itself is the bundle of main.ts.
import { runCommand } from './code-cache.js';

runCommand();
