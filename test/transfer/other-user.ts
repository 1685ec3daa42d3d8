// Makes a host process another user's. What it needs is loaded first, since that user may not read the project.
import { Engine } from 'farlane';
import { EngineDriver, type EngineOptions } from '../support/drivers.js';

const NOBODY = 65534;

export async function start(options?: EngineOptions): Promise<EngineDriver> {
  if (process.getuid!() !== NOBODY) {
    process.setgid!(NOBODY);
    process.setuid!(NOBODY);
  }
  return new EngineDriver(await Engine.start(options));
}
